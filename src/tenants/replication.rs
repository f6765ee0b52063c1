//! The registry on its way to replicas.
//!
//! Records travel in the replication stream as the argument of an `ECHO`, which the filter on the
//! replica hands to us. A replica without the module runs it to no effect, where a command of ours
//! would be an error and void any transaction around it. Nothing of it reaches the AOF.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::merge::{RECORDS_PER_MESSAGE, Update};
use super::record::Record;
use super::registry;
use crate::error::{Result, error};
use crate::host::{self, Ctx, Global, State, Str};
use crate::{cluster, tasks};

const MAGIC: &[u8] = b"redis-ns-registry/1 ";
const RECONNECT_AT_MOST_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Replication {
    /// A replica may lack records.
    send_all: Cell<bool>,
    reconnected_at: Cell<Option<Instant>>,
}

static REPLICATION: Global<Replication> = Global::new();

pub fn send(records: &[Record]) {
    let ctx = Ctx::background();
    if host::is_paused() {
        REPLICATION.get().send_all.set(true);
    } else if !ctx.state().contains(State::REPLICA) && registry::check_layout().is_ok() {
        let mut message = MAGIC.to_vec();
        serde_json::to_writer(&mut message, &Update::of(records.to_vec())).expect("records are plain data");
        ctx.tell_replicas(c"ECHO", &[Str::new(&message).arg()]);
    }
}

pub fn on_replica_attached() {
    REPLICATION.get().send_all.set(true);
    host::after(Duration::ZERO, tick);
}

pub fn tick() {
    let replication = REPLICATION.get();
    if !replication.send_all.get() || host::is_paused() {
        return;
    }
    let state = Ctx::background().state();
    if !state.contains(State::REPLICA) {
        replication.send_all.set(false);
        return tasks::spawn(send_all());
    }
    // A replica passes on its primary's stream and can add nothing to it. So it reconnects, which
    // is a partial resynchronisation, and the primary sends all records as it does to any newcomer.
    if registry::is_empty() || cluster::in_cluster() {
        replication.send_all.set(false);
    } else if state.contains(State::LINKED_TO_PRIMARY)
        && replication.reconnected_at.get().is_none_or(|at| at.elapsed() > RECONNECT_AT_MOST_EVERY)
    {
        replication.send_all.set(false);
        replication.reconnected_at.set(Some(Instant::now()));
        host::log_notice(
            "reconnecting to the primary, so that it sends the registry to a replica of this replica",
        );
        _ = Ctx::background().call(c"CLIENT", &[b"KILL", b"TYPE", b"master"]);
    }
}

async fn send_all() {
    // Even with no records, the replica learns our layout.
    send(&[]);
    for records in registry::all().chunks(RECORDS_PER_MESSAGE) {
        send(&records.iter().map(|record| Record::clone(record)).collect::<Vec<_>>());
        tasks::breathe().await;
    }
}

/// Whether the argument of an `ECHO` is meant for [`on_sync`].
pub fn is_sync(argument: &[u8]) -> bool {
    argument.starts_with(MAGIC)
}

/// Takes a message that the caller has found to come from the primary.
pub fn on_sync(message: &[u8]) -> Result<()> {
    let update: Update = serde_json::from_slice(message.strip_prefix(MAGIC).unwrap_or_default())
        .map_err(|cause| error!("ERR cannot read the primary's registry: {cause}"))?;
    registry::compare_layout("the primary", &update.layout);
    let saving = update.learn();
    tasks::spawn(async { _ = saving.await });
    Ok(())
}
