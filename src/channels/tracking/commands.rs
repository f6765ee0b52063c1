//! `CLIENT TRACKING`, `CLIENT CACHING` and `CLIENT TRACKINGINFO`.

use std::rc::Rc;

use super::options::Options;
use super::tracker::{Step, Tracker};
use super::{changes, trackers};
use crate::channels::permission;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Connection, Ctx, State};
use crate::rewrite::is_word;
use crate::spaces::Space;

const ONE_NAMESPACE: Error =
    Error::fixed("ERR tracking is on for another namespace, or outside any; send CLIENT TRACKING OFF first");

/// What the server is to get in place of the words after `CLIENT TRACKING`, if [`configure`] accepts them.
pub fn native_words(words: &[&[u8]]) -> Vec<String> {
    let Ok(Some(options)) = Options::parse(words, None, |_| true) else { return vec!["off".into()] };
    let redirection = options.redirect.into_iter().flat_map(|target| ["redirect".into(), target.to_string()]);
    ["on".into(), "optin".into()].into_iter().chain(redirection).collect()
}

/// Takes the words after `CLIENT TRACKING`. `is_own` says which clients it may redirect to. `switch` turns
/// the server's own tracking on or off, and replies.
pub fn configure(
    ctx: Ctx,
    space: &Rc<Space>,
    user: Arg,
    words: &[&[u8]],
    is_own: impl Fn(u64) -> bool,
    switch: impl FnOnce(),
) -> Result<()> {
    let (client, known) = (ctx.client_id(), trackers::find(ctx.client_id()));
    let old = known.as_ref().map(|tracker| tracker.options.borrow().clone());
    let Some(options) = Options::parse(words, old.as_ref(), is_own)? else {
        trackers::forget(client);
        switch();
        return Ok(());
    };
    if options.broadcast {
        permission::check_broadcast(user, space)?;
    }
    let tracker = match known {
        Some(tracker) if tracker.space.id == space.id => tracker,
        None if host::client_info(client).is_some_and(|info| !info.tracking) => {
            Rc::new(Tracker::new(Connection::find(client).ok_or(ONE_NAMESPACE)?, space.clone(), user.hold()))
        }
        _ => return Err(ONE_NAMESPACE),
    };
    switch();
    trackers::add(tracker.clone());
    changes::listen();
    let table = trackers::table_for(space, client);
    options.prefixes.iter().for_each(|prefix| table.broadcasts.borrow_mut().join(prefix, client));
    // The filter has seen the rest of the transaction before this took effect.
    let misses_reads = !options.broadcast && ctx.state().contains(State::IN_TRANSACTION);
    tracker.options.replace(options);
    tracker.lost_target.set(false);
    if misses_reads {
        tracker.invalidate_all();
    }
    Ok(())
}

/// Takes each command of a connection that may have tracking on. Returns whether it has.
#[inline]
pub fn begin_command(client: u64, step: Step, in_transaction: bool) -> bool {
    trackers::find(client).inspect(|tracker| tracker.begin(step, in_transaction)).is_some()
}

/// The verdict on `CLIENT CACHING`, which has had its effect in [`begin_command`].
pub fn caching_reply(client: u64, choice: &[u8]) -> Result<()> {
    let tracker = trackers::find(client).ok_or(Error::fixed(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let options = tracker.options.borrow();
    let (fits, misfit) = if is_word(choice, "yes") {
        (options.opt_in, "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
    } else if is_word(choice, "no") {
        (options.opt_out, "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
    } else {
        return Err(Error::SYNTAX);
    };
    if fits { Ok(()) } else { Err(Error::fixed(misfit)) }
}

/// Replies to `CLIENT TRACKINGINFO`.
pub fn describe(ctx: Ctx) {
    let tracker = trackers::find(ctx.client_id());
    let options = tracker.as_ref().map(|tracker| tracker.options.borrow().clone()).unwrap_or_default();
    let (caching, lost_target) = tracker
        .as_ref()
        .map(|tracker| (tracker.caching.get(), tracker.lost_target.get()))
        .unwrap_or_default();
    let flags = [
        (if tracker.is_some() { "on" } else { "off" }, true),
        ("bcast", options.broadcast),
        ("optin", options.opt_in),
        ("caching-yes", options.opt_in && caching),
        ("optout", options.opt_out),
        ("caching-no", options.opt_out && caching),
        ("noloop", options.no_loop),
        ("broken_redirect", lost_target),
    ];
    let flags = flags.iter().filter(|(_, is_set)| *is_set);
    ctx.begin_map(3);
    ctx.reply_bulk(b"flags");
    ctx.begin_set(flags.clone().count());
    flags.for_each(|(name, _)| ctx.reply_bulk(name.as_bytes()));
    ctx.reply_bulk(b"redirect");
    ctx.reply(&host::Value::Integer(tracker.map_or(-1, |_| options.redirect.unwrap_or(0) as i64)));
    ctx.reply_bulk(b"prefixes");
    ctx.begin_array(options.prefixes.len());
    options.prefixes.iter().for_each(|prefix| ctx.reply_bulk(prefix));
}

/// Whether the connection tracks by `BCAST`, which the server's flags for it do not show.
pub fn broadcasts_to(client: u64) -> bool {
    trackers::find(client).is_some_and(|tracker| tracker.options.borrow().broadcast)
}
