//! Channels, key events and client-side caching under a namespace's own names.
//!
//! The server cannot rename what it delivers. So the module keeps each namespace's subscriptions
//! and tracked keys in tables of its own, and writes the frames itself. On Redis 7.0, whose filter
//! knows no connection, subscriptions stay the server's, under stored names.

pub mod envelope;
mod frames;
mod key_events;
mod listing;
mod permission;
mod publish;
mod report;
mod shards;
mod subscriber;
mod subscriptions;
mod topics;
pub mod tracking;

pub use envelope::is_envelope;
pub use key_events::{event_letters, set_event_letters};
pub use listing::{active_channels, pattern_count, subscriber_counts};
pub use permission::{check_publish, doubt_permissions};
pub use publish::{alert, concerns_a_namespace, on_envelope, publish, publish_from_outside};
pub use report::{amend_client_line, figures};
pub use subscriber::Family;
pub use subscriptions::{
    ONE_NAMESPACE, doubt_protocol, forget, is_restricted, lift_mode, note_other_command, restore_mode,
    subscribe, subscribed_in, unsubscribe,
};

use std::cell::Cell;

use crate::compat::redis72;
use crate::error::{Error, Result};
use crate::host::{self, Event, Global};
use crate::{cluster, spaces};

static SUPPORTED: Global<Cell<bool>> = Global::new();

/// Fails on a server that does not let the module write to connections.
#[inline]
pub fn check_supported() -> Result<()> {
    if SUPPORTED.get().get() {
        return Ok(());
    }
    Err(Error::fixed(
        "ERR this server's build does not export the functions that channels and client-side caching need in a namespace",
    ))
}

/// `shows_through` says whether production may show through a stored key of a shadow namespace.
pub fn load(shows_through: fn(&spaces::Space, &[u8]) -> bool) {
    tracking::learn_read_through(shows_through);
    SUPPORTED.get().set(host::can_reach_connections() && host::can_publish());
    cluster::deliver_bytes_to(envelope::ON_THE_BUS, on_envelope);
    spaces::flush::listen(tracking::flushed);
    key_events::listen_to_configured();
}

/// The memory of a connection's subscriptions and tracked keys in the shadow, if it has any.
pub fn shadow_holdings(client: u64) -> impl Iterator<Item = u64> {
    subscriptions::shadow_bytes(client).into_iter().chain(tracking::shadow_bytes(client))
}

/// Closes the connections that would go on waiting for what only the module sends.
pub fn unload() {
    subscriptions::close_all();
    tracking::close_all();
}

pub fn on_server_event(event: &Event) {
    redis72::on_server_event(event);
    match *event {
        Event::Tick => {
            permission::tick();
            subscriptions::tick();
            tracking::tick();
        }
        Event::BeforeSleep => tracking::end_round(),
        Event::Disconnected(client) => {
            forget(client);
            tracking::forget(client);
        }
        Event::Flushed(_) => tracking::server_flushed(),
        Event::Swapped(..) => tracking::invalidate_everything(false),
        Event::Configured(b"ns.shadow-readthrough") => tracking::invalidate_everything(true),
        Event::Configured(b"tracking-table-max-keys") => tracking::read_limit(),
        Event::Configured(b"notify-keyspace-events") => key_events::listen_to_configured(),
        _ => {}
    }
}
