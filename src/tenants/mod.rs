//! The registry of tenants and shadow logins.
//!
//! It lives in a file of its own: in the keyspace, eviction and `FLUSHALL` would take it, and in
//! the RDB a crash would lose a secret that was shown once. ACL users are made from it. Records
//! merge in any order, so one function serves start-up, replicas and the cluster bus.

mod acl;
mod acl_rules;
mod commands;
mod commit;
mod connections;
mod create;
mod credential;
mod delete;
mod describe;
mod file;
mod gossip;
mod grant;
mod import;
mod journal;
mod login;
mod merge;
mod order;
mod probe;
mod record;
#[allow(dead_code)]
mod registry;
mod replication;
mod secret;
mod store;
mod tenant_settings;
mod throttle;

pub use acl::{before_edit_by_hand, is_edited_by_hand, learn_commands};
pub use commands::SUBCOMMANDS;
pub use commit::{commit, commit_anywhere};
pub use connections::{client_count, confirm_login};
#[cfg(fuzzing)]
pub use file::parse as parse_registry;
pub use login::{Verdict, on_auth};
pub use record::{Life, PAUSE_SWITCH, Record, check_id};
#[allow(unused_imports)]
pub use registry::digest as registry_digest;
pub use registry::{check_layout, find, generation, identify, is_someones, live, shadow_is_paused, tenants};
pub use replication::{is_sync, on_sync};
pub use secret::Secret;

use crate::cluster;
use crate::error::Result;
use crate::host::Event;

pub fn load() -> Result<()> {
    merge::restore(store::open()?);
    cluster::serve::<commit::Spread>();
    cluster::serve::<probe::Probe>();
    cluster::serve::<delete::Wipe>();
    cluster::serve::<import::Import>();
    gossip::listen();
    Ok(())
}

/// Whether any login in the registry works.
pub fn any_logins() -> bool {
    registry::all().iter().any(|record| record.is_live_login())
}

pub fn unload() {
    store::close();
}

pub fn on_server_event(event: &Event) {
    match event {
        Event::Tick => {
            acl::tick();
            connections::end_graces();
            replication::tick();
            gossip::tick();
            delete::tick();
            store::tick();
        }
        Event::Disconnected(client) => connections::forget(*client),
        Event::ReplicaAttached => replication::on_replica_attached(),
        _ => {}
    }
}
