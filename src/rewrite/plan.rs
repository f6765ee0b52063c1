//! The rewrite: from a command and a namespace to the arguments that get the prefix.

use super::args::{Args, is_word};
use super::keys::{Keys, find_keys};
use super::rule::{Answer, Kind};
use super::spec::{KeyUse, Spec};
use crate::error::{Error, Result, error, quoted};
use crate::namespace::{ALERT_CHANNEL, Prefix};

/// What the rewrite needs to know of the caller.
pub struct View<'a> {
    pub prefix: &'a Prefix,
    pub shadow: bool,
    /// Subscriptions are the server's own, and so name stored channels. That is for Redis 7.0.
    pub subscribes_natively: bool,
}

/// A command with the wrong number of arguments is left for the server to reject.
#[inline(always)]
pub fn plan(spec: &Spec, args: &(impl Args + ?Sized), view: &View) -> Result<Keys> {
    match spec.rule.kind {
        _ if !spec.accepts(args.count()) => Ok(Keys::default()),
        Kind::Data | Kind::Script => Ok(find_keys(spec, args)),
        Kind::Answer(Answer::ConfigSet)
            if args.count() != 4 || !is_word(args.at(2), "notify-keyspace-events") =>
        {
            Err(refusal(spec))
        }
        Kind::Publish => {
            let mut channel = Keys::default();
            if !view.subscribes_natively || view.prefix.strip(args.at(1)).is_none() {
                channel.push(1, KeyUse::NOT_KEY);
            }
            Ok(channel)
        }
        Kind::Subscribe if view.subscribes_natively => check_stored_channels(args, view),
        Kind::Answer(_) | Kind::Harmless | Kind::Subscribe | Kind::Unsubscribe => Ok(Keys::default()),
        Kind::Refused | Kind::As | Kind::Shadow | Kind::Admin => Err(refusal(spec)),
    }
}

fn check_stored_channels(args: &(impl Args + ?Sized), view: &View) -> Result<Keys> {
    let is_own = |name: &[u8]| view.prefix.strip(name).is_some() || (view.shadow && name == ALERT_CHANNEL);
    match (1..args.count()).map(|index| args.at(index)).find(|name| !is_own(name)) {
        Some(name) => Err(error!(
            "NOPERM subscribe to {} instead: messages arrive under the channel's stored name",
            quoted(&view.prefix.pattern(name))
        )),
        None => Ok(Keys::default()),
    }
}

#[cold]
pub fn refusal(spec: &Spec) -> Error {
    error!("NOPERM '{}' reaches outside the namespace; run it as a user that is not confined", spec.name)
}
