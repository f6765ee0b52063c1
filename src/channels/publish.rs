//! `PUBLISH` and `SPUBLISH`: to the subscribers here, and on to replicas and the other nodes.

use super::envelope::{Audience, Envelope, ON_THE_BUS};
use super::{shards, topics};
use crate::error::Result;
use crate::host::{self, Arg, Ctx, Global, SharedStr, Str};
use crate::namespace::{ALERT_CHANNEL, Prefix};
use crate::spaces::{self, Space};
use crate::{cluster, settings};

struct Words {
    /// Plain and sharded.
    publish: [SharedStr; 2],
    echo: SharedStr,
}

impl Default for Words {
    fn default() -> Self {
        Self {
            publish: [SharedStr::new(b"publish"), SharedStr::new(b"spublish")],
            echo: SharedStr::new(b"echo"),
        }
    }
}

static WORDS: Global<Words> = Global::new();

/// Publishes in a namespace, and returns the number of receivers on this node.
pub fn publish(space: &Space, sharded: bool, stored: Arg, message: Arg) -> Result<u64> {
    let channel = space.prefix.strip(stored.bytes()).expect("the channel has been rewritten").bytes();
    let name = WORDS.get().publish[usize::from(sharded)].share();
    let native = [name.arg(), stored, message];
    if sharded {
        shards::check_route([channel].into_iter())?;
    }
    let mut count = topics::of(space).map_or(0, |topics| topics.deliver(sharded, channel, message));
    if !space.shadow && (sharded || host::has_subscribers()) {
        count += host::publish_here(stored, message, sharded);
    }
    let audience = if space.shadow { Audience::Namespace } else { Audience::Everyone };
    let envelope =
        || Envelope { audience, sharded, prefix: space.prefix.bytes(), channel, message: message.bytes() };
    if cluster::in_cluster() {
        send_to_cluster(&envelope());
    } else if space.shadow {
        host::pass_to_replicas(&[WORDS.get().echo.share().arg(), Str::new(&envelope().seal()).arg()]);
    } else {
        host::pass_to_replicas(&native);
    }
    Ok(count)
}

fn send_to_cluster(envelope: &Envelope) {
    let bytes = envelope.seal();
    if envelope.sharded {
        shards::own().others.iter().for_each(|node| cluster::send_bytes(Some(node), ON_THE_BUS, &bytes));
    } else {
        cluster::send_bytes(None, ON_THE_BUS, &bytes);
    }
}

/// The prefix of the production namespace that may have subscribers of this stored name, here or on
/// another node.
fn namespace_of(channel: &[u8]) -> Option<Prefix> {
    if let Some((topics, _)) = topics::around(channel).find(|(topics, _)| !topics.space.shadow) {
        return Some(topics.space.prefix.clone());
    }
    let owner = cluster::in_cluster().then(|| settings::layout().owner_of(channel)).flatten()?;
    let is_in_use =
        spaces::find(&owner, false).is_some() || settings::get().tenant_users.borrow().matches(&owner);
    settings::layout().tenant(&owner).ok().filter(|_| is_in_use)
}

/// Whether an ordinary `PUBLISH` on this channel has to go through [`publish_from_outside`].
pub fn concerns_a_namespace(channel: &[u8]) -> bool {
    namespace_of(channel).is_some() && host::can_reach_connections()
}

/// All that the native command does, and the delivery in the namespace.
pub fn publish_from_outside(sharded: bool, channel: Arg, message: Arg) -> Result<u64> {
    let name = WORDS.get().publish[usize::from(sharded)].share();
    let native = [name.arg(), channel, message];
    if sharded {
        shards::check_route([channel.bytes()].into_iter())?;
    }
    let mut count = host::publish_everywhere(channel, message, sharded);
    if let Some(prefix) = namespace_of(channel.bytes()) {
        let (prefix, channel) = channel.bytes().split_at(prefix.bytes().len());
        let envelope =
            Envelope { audience: Audience::Namespace, sharded, prefix, channel, message: message.bytes() };
        count += deliver_under(prefix, sharded, channel, message);
        if cluster::in_cluster() {
            send_to_cluster(&envelope);
        }
    }
    if !cluster::in_cluster() {
        host::pass_to_replicas(&native);
    }
    Ok(count)
}

fn deliver_under(prefix: &[u8], sharded: bool, channel: &[u8], message: Arg) -> u64 {
    topics::around(prefix)
        .filter(|(_, rest)| rest.is_empty())
        .map(|(topics, _)| topics.deliver(sharded, channel, message))
        .sum()
}

/// Tells ordinary subscribers of `__ns__:alerts` and those in the shadow, on every node of a cluster.
pub fn alert(text: &str) {
    Ctx::background().publish(ALERT_CHANNEL, text.as_bytes());
    let envelope = Envelope {
        audience: Audience::Shadows,
        sharded: false,
        prefix: b"",
        channel: ALERT_CHANNEL,
        message: text.as_bytes(),
    };
    deliver(&envelope);
    if cluster::in_cluster() {
        send_to_cluster(&envelope);
    }
}

/// Takes what came from the cluster bus or from the primary.
pub fn on_envelope(bytes: &[u8]) {
    Envelope::open(bytes).inspect(deliver);
}

fn deliver(&Envelope { audience, sharded, prefix, channel, message }: &Envelope) {
    let message = Str::new(message);
    if audience == Audience::Shadows {
        for topics in topics::all().iter().filter(|topics| topics.space.shadow) {
            topics.deliver_by_name(sharded, channel, message.arg());
        }
        return;
    }
    deliver_under(prefix, sharded, channel, message.arg());
    if audience == Audience::Everyone {
        host::publish_here(Str::new(&[prefix, channel].concat()).arg(), message.arg(), sharded);
    }
}
