//! After a load: takes in the registry that came with the data, and sees that no tenant gets another's keys.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::merge::{self, Update};
use super::record::{Life, Record};
use super::{delete, library, registry};
use crate::host::{self, Ctx, Global, State};
use crate::namespace::Role;
use crate::{settings, tasks};

static REMOVING: Global<Cell<bool>> = Global::new();

/// Runs whose keys, as they were loaded, are those of an earlier run of that name.
static STALE_RUNS: Global<RefCell<Vec<String>>> = Global::new();

pub fn take_stale_runs() -> Vec<String> {
    STALE_RUNS.get().take()
}

fn loaded_records() -> Vec<Record> {
    let mut records = Vec::new();
    for part in library::read() {
        match part {
            Ok(part) if part.layout == *settings::layout().settings() => {
                records.extend(part.records.into_values())
            }
            Ok(part) => host::log_warning(&format!(
                "ignoring the data's registry: it was set up with {}",
                part.layout
            )),
            Err(cause) => {
                host::log_warning(&format!("ignoring a part of the data's registry: {}", cause.reason()))
            }
        }
    }
    records
}

pub fn after_load() {
    library::set_read(false);
    library::held_back().iter().for_each(|id| reopen(id));
    if registry::check_layout().is_ok() {
        let was_empty = registry::is_empty();
        let records: Vec<Record> = loaded_records().into_iter().filter(is_ours_to_take).collect();
        if was_empty && !records.is_empty() {
            host::log_notice(&format!("restored {} records of the registry from the data", records.len()));
        }
        let saving = Update::of(records).learn();
        tasks::spawn(async { _ = saving.await });
    }
    library::set_read(true);
}

/// Also shuts a tenant out of keys that are not its own.
fn is_ours_to_take(loaded: &Record) -> bool {
    let Some(ours) = registry::live(loaded.id.as_bytes()) else { return true };
    if let Role::Run(name) = Role::of(ours.id.as_bytes())
        && loaded.born < ours.born
    {
        STALE_RUNS.get().borrow_mut().push(String::from_utf8_lossy(name).into_owned());
    }
    if ours.lineage() != loaded.lineage() {
        // With one secret they are one customer, declared twice.
        let is_stranger = loaded.life != Life::Deleted && !ours.accepts(loaded.credentials.value.current, 0);
        if is_stranger && ours.is_tenant() {
            suspend(&ours);
        }
        return false;
    }
    if has_dead_keys(loaded, &ours) {
        host::log_notice(&format!(
            "tenant '{}' is closed until the keys of its predecessor have gone",
            ours.id
        ));
        library::hold_back(loaded.clone());
        merge::update_spaces(&ours);
    }
    true
}

fn has_dead_keys(loaded: &Record, ours: &Record) -> bool {
    let were_gone = loaded.life == Life::Deleted && loaded.keys_from == ours.keys_from;
    ours.is_tenant() && ours.lineage() == loaded.lineage() && loaded.born < ours.keys_from && !were_gone
}

/// Nothing says that the stranger's keys may be deleted, so the operator decides.
fn suspend(tenant: &Rc<Record>) {
    let id = &tenant.id;
    host::log_warning(&format!(
        "tenant '{id}' is suspended: the data is from a registry with another tenant of that id. \
         NS.TENANT RESUME gives it that tenant's keys, and NS.TENANT DELETE removes them"
    ));
    let mut suspended = Record::clone(tenant);
    suspended.suspended.set(true);
    // Not yet to the replicas: at a start, the server may still be about to resume their stream.
    let saving = Update::of(vec![suspended]).learn();
    tasks::spawn(async { _ = saving.await });
}

fn reopen(id: &str) {
    library::release(id);
    registry::find(id.as_bytes()).inspect(|record| merge::update_spaces(record));
    library::write();
}

pub fn tick() {
    if !library::was_read() {
        // The module was loaded into a running server, or there was no data.
        after_load();
    }
    let waiting = library::held_back();
    if waiting.is_empty() {
        return;
    }
    if Ctx::background().state().contains(State::REPLICA) {
        // The primary's record follows its removal of the keys.
        let loaded = loaded_records();
        let still_dead = |id: &str| {
            let both = loaded.iter().find(|record| record.id == id).zip(registry::live(id.as_bytes()));
            both.is_some_and(|(loaded, ours)| has_dead_keys(loaded, &ours))
        };
        waiting.iter().filter(|id| !still_dead(id)).for_each(|id| reopen(id));
    } else if !REMOVING.get().replace(true) {
        tasks::spawn(async move {
            for id in waiting {
                if library::is_held_back(&id) && delete::remove_keys(&id).await.is_ok() {
                    reopen(&id);
                }
            }
            REMOVING.get().set(false);
        });
    }
}
