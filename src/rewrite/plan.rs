//! The rewrite: from a command and a namespace to the arguments that get the prefix.

use super::args::Args;
use super::keys::{Keys, find_keys};
use super::rule::Kind;
use super::spec::{KeyUse, Spec};
use crate::error::{Error, Result, error, quoted};
use crate::namespace::{ALERT_CHANNEL, Prefix, Stored};

/// What the rewrite needs to know of the caller.
pub struct View<'a> {
    pub prefix: &'a Prefix,
    pub shadow: bool,
    /// Subscriptions to logical names get the prefix instead of an error.
    pub prefixes_subscriptions: bool,
}

/// A command with the wrong number of arguments is left for the server to reject.
#[inline(always)]
pub fn plan(spec: &Spec, args: &(impl Args + ?Sized), view: &View) -> Result<Keys> {
    match spec.rule.kind {
        _ if !spec.accepts(args.count()) => Ok(Keys::default()),
        Kind::Data | Kind::Script => Ok(find_keys(spec, args)),
        Kind::Answer(_) | Kind::Harmless => Ok(Keys::default()),
        Kind::Publish => Ok(logical_channels(args, 1..2, view.prefix, false)),
        Kind::Subscribe | Kind::Unsubscribe => subscriptions(spec, args, view),
        Kind::Refused | Kind::As | Kind::Shadow | Kind::Admin => Err(refusal(spec)),
    }
}

fn logical_channels(
    args: &(impl Args + ?Sized),
    positions: std::ops::Range<usize>,
    prefix: &Prefix,
    hears_alerts: bool,
) -> Keys {
    let mut channels = Keys::default();
    for index in positions {
        let name = args.at(index);
        if prefix.strip(Stored(name)).is_none() && !(hears_alerts && name == ALERT_CHANNEL) {
            channels.push(index, KeyUse::NOT_KEY);
        }
    }
    channels
}

fn subscriptions(spec: &Spec, args: &(impl Args + ?Sized), view: &View) -> Result<Keys> {
    let logical = logical_channels(args, 1..args.count(), view.prefix, view.shadow);
    if view.prefixes_subscriptions {
        return Ok(logical);
    }
    match logical.all().next() {
        Some((index, _)) if spec.rule.kind == Kind::Subscribe => Err(error!(
            "NOPERM subscribe to {} instead: messages arrive under the channel's stored name",
            quoted(&view.prefix.pattern(args.at(index)))
        )),
        _ => Ok(Keys::default()),
    }
}

#[cold]
pub fn refusal(spec: &Spec) -> Error {
    match spec.name.as_str() {
        "client|tracking" | "client|caching" => Error::fixed(
            "NOPERM client-side caching would go stale in a namespace; turn it off in the client",
        ),
        name => {
            error!("NOPERM '{name}' reaches outside the namespace; run it as a user that is not confined")
        }
    }
}
