//! Keyspace events of a tenant's own keys, under logical names, on channels of its namespace.

use std::cell::Cell;

use super::registry;
use crate::host::{Arg, Ctx, Global, KeyEvents, KeyListener, State};
use crate::namespace::Stored;
use crate::spaces;

static SUBSCRIBED: Global<Cell<KeyEvents>> = Global::new();

const CHANNELS: KeyEvents = KeyEvents::KEYSPACE_CHANNELS.union(KeyEvents::KEYEVENT_CHANNELS);

/// Listens to the classes that `notify-keyspace-events` names, once there is someone to tell.
pub fn subscribe() {
    let (configured, subscribed) = (KeyEvents::configured(), SUBSCRIBED.get());
    let missing = configured - CHANNELS - subscribed.get();
    if configured.intersects(CHANNELS) && !missing.is_empty() && !registry::is_empty() {
        subscribed.set(subscribed.get() | missing);
        spaces::listen();
        Ctx::background().listen_to_keys::<Publisher>(missing);
    }
}

struct Publisher;

impl KeyListener for Publisher {
    fn on_key_event(ctx: Ctx, class: KeyEvents, event: &[u8], key: Arg) {
        let configured = KeyEvents::configured();
        if !configured.intersects(class) {
            return;
        }
        let key = Stored(key.bytes());
        spaces::owners(key).for_each(|account| {
            // A cluster passes every message to all nodes, so a replica's would be a second copy.
            let state = ctx.state();
            if state.contains(State::CLUSTER | State::REPLICA) || state.intersects(State::LOADING) {
                return;
            }
            let Some(logical) = account.prefix.strip(key) else { return };
            let publish = |kind: &str, subject: &[u8], message: &[u8]| {
                let start = format!("__{kind}@{}__:", ctx.database());
                ctx.publish(&[account.prefix.bytes(), start.as_bytes(), subject].concat(), message);
            };
            if configured.contains(KeyEvents::KEYSPACE_CHANNELS) {
                publish("keyspace", logical.0, event);
            }
            if configured.contains(KeyEvents::KEYEVENT_CHANNELS) {
                publish("keyevent", event, logical.0);
            }
        });
    }
}
