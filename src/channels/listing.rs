//! `PUBSUB`, for one namespace. It counts whom a `PUBLISH` there reaches: its own subscribers, and
//! those that the server has for its stored names.

use std::collections::BTreeSet;

use super::subscriber::Family;
use super::topics;
use crate::error::Result;
use crate::host::{self, Arg, Ctx};
use crate::settings;
use crate::spaces::Space;

fn reaches_native_subscribers(space: &Space) -> bool {
    !space.shadow || !host::knows_callers()
}

/// Redis 7.0 subscribes by stored names, so there a name that has the prefix stays as it is.
fn stored(space: &Space, name: &[u8]) -> Vec<u8> {
    let logical = space.prefix.strip(name).filter(|_| !host::knows_callers());
    space.prefix.pattern(logical.map_or(name, |logical| logical.bytes()))
}

pub fn active_channels(space: &Space, family: Family, pattern: Option<Arg>) -> Result<BTreeSet<Vec<u8>>> {
    let mut names = BTreeSet::new();
    if reaches_native_subscribers(space) {
        let subcommand: &[u8] = if family == Family::Shard { b"SHARDCHANNELS" } else { b"CHANNELS" };
        let pattern = stored(space, pattern.map_or(b"*", Arg::bytes));
        let reply = Ctx::background().call(c"PUBSUB", &[subcommand, &pattern])?;
        names.extend(
            reply.get().items().filter_map(|name| Some(space.prefix.strip(name.bytes())?.bytes().to_vec())),
        );
    }
    if let Some(topics) = topics::of(space) {
        let matches = |name: &[u8]| pattern.is_none_or(|pattern| host::pattern_matches(pattern, name));
        names.extend(topics.family(family).keys().filter(|name| matches(name)).map(|name| name.to_vec()));
    }
    Ok(names)
}

/// One number for each channel.
pub fn subscriber_counts(space: &Space, family: Family, channels: &[Arg]) -> Result<Vec<u64>> {
    let topics = topics::of(space);
    let own = |name: &Arg| Some(topics.as_ref()?.family(family).get(name.bytes())?.subscribers.len() as u64);
    let mut counts: Vec<u64> = channels.iter().map(|name| own(name).unwrap_or(0)).collect();
    if reaches_native_subscribers(space) {
        let subcommand: &[u8] = if family == Family::Shard { b"SHARDNUMSUB" } else { b"NUMSUB" };
        let names: Vec<Vec<u8>> = channels.iter().map(|name| stored(space, name.bytes())).collect();
        let words: Vec<&[u8]> = [subcommand].into_iter().chain(names.iter().map(Vec::as_slice)).collect();
        let reply = Ctx::background().call(c"PUBSUB", &words)?;
        for (count, (_, native)) in counts.iter_mut().zip(reply.get().pairs()) {
            *count += native.integer().unwrap_or(0) as u64;
        }
    }
    Ok(counts)
}

pub fn pattern_count(space: &Space) -> Result<u64> {
    if host::knows_callers() {
        Ok(topics::counts(Some(space))[Family::Pattern as usize])
    } else {
        Err(settings::NEEDS_FILTER)
    }
}
