//! The registry of tenants and shadow logins.
//!
//! It lives in a file of its own: in the keyspace, eviction and `FLUSHALL` would take it, and with
//! the RDB alone a crash would lose a secret that was shown once. A copy travels with the data. ACL
//! users are made from it. Records merge in any order, so one function serves the file, that copy,
//! replicas and the cluster bus.

mod acl;
mod acl_rules;
mod clone;
mod commands;
mod commit;
mod configuration;
mod connections;
mod create;
mod credential;
mod delete;
mod describe;
mod export;
mod file;
mod gossip;
mod grant;
mod import;
mod journal;
mod library;
mod login;
mod merge;
mod order;
mod probe;
mod record;
mod recovery;
mod registry;
mod replication;
mod secret;
mod snapshot;
mod store;
mod tenant_settings;
mod throttle;
mod watch;

pub use acl::{before_edit_by_hand, is_edited_by_hand, learn_commands};
pub use commands::SUBCOMMANDS;
pub use commit::{commit, commit_anywhere};
pub use connections::{client_count, confirm_login};
#[cfg(fuzzing)]
pub use file::parse as parse_registry;
pub use library::check_function_source;
pub use login::{Verdict, on_auth};
pub use record::{Life, PAUSE_SWITCH, Record, check_id, is_token};
pub use recovery::take_stale_runs;
pub use registry::digest as registry_digest;
pub use registry::{check_layout, find, generation, identify, live, shadow_is_paused, tenants};
pub use replication::{is_sync, on_sync};
pub use secret::Secret;
pub use store::is_missing as registry_file_is_missing;
pub use watch::expect_change;

use crate::error::Result;
use crate::host::{self, Event};
use crate::{cluster, spaces, tasks};

pub fn load() -> Result<()> {
    let mut contents = store::open()?;
    let notes = contents.records.values().filter(|record| record.id.starts_with(record::NOTE));
    configuration::load(notes.cloned().collect());
    contents.records.retain(|id, _| !id.starts_with(record::NOTE));
    merge::restore(contents);
    cluster::serve::<clone::Fill>();
    cluster::serve::<export::Export>();
    cluster::serve::<export::Withdraw>();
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
        Event::Tick => tick(),
        Event::LoadingEnded => recovery::after_load(),
        Event::Disconnected(client) => connections::forget(*client),
        Event::ReplicaAttached => replication::on_replica_attached(),
        _ => {}
    }
    if let Event::Configured(name) = event
        && configuration::on_config_set(name)
    {
        // Not within the command: the server would take that for a write, and send it to the AOF.
        tasks::spawn(async { commit::announce(configuration::take_changes()) });
    }
}

/// The filter has a command that saves the data or hands it over, and no tick will come first.
pub fn before_snapshot(ends_server: bool) {
    if host::is_yielding() || host::script_is_running() {
        return;
    }
    commit::announce(configuration::take_changes());
    announce_foreign_keys();
    if !registry::is_empty() {
        library::notice_changes(&watch::Calls::count());
        library::write_all();
    }
    if ends_server {
        store::wait_for_disk();
    }
}

fn announce_foreign_keys() {
    for (root, id) in record::FOREIGN_KEYS.into_iter().enumerate() {
        if spaces::foreign::has_happened(root) && find(id.as_bytes()).is_none() {
            commit::announce(vec![Record::switch(id, None, true)]);
        }
    }
}

fn tick() {
    recovery::tick();
    commit::announce(configuration::end_start());
    announce_foreign_keys();
    if !registry::is_empty() {
        if let Some(calls) = watch::Calls::count_if_due() {
            acl::notice_load(&calls);
            configuration::notice_rewrite(&calls);
            library::notice_changes(&calls);
        }
        configuration::tick();
        library::write();
    }
    acl::tick();
    connections::end_graces();
    replication::tick();
    gossip::tick();
    delete::tick();
    store::tick();
}
