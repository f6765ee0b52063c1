//! The records in memory, and what follows from each change to them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;

use super::file::Contents;
use super::record::{Life, PAUSE_SWITCH, Record};
use super::secret::Hash;
use super::{acl, connections, events, gossip};
use crate::error::{Error, Result, error};
use crate::host::{self, Global, User};
use crate::namespace::{LayoutSettings, Stored};
use crate::settings;
use crate::spaces::{self, Standing};

#[derive(Default)]
struct Registry {
    records: RefCell<BTreeMap<Box<[u8]>, Rc<Record>>>,
    /// Includes secrets whose grace is over.
    by_secret: RefCell<HashMap<Hash, Rc<Record>>>,
    by_app_id: RefCell<HashMap<Box<[u8]>, Rc<Record>>>,
    deleting: RefCell<BTreeSet<String>>,
    generation: Cell<u64>,
    paused: Cell<bool>,
    /// The file, or else another node, was set up with another layout.
    file_conflict: RefCell<Option<Error>>,
    peer_conflict: RefCell<Option<Error>>,
}

static REGISTRY: Global<Registry> = Global::new();

/// Changes whenever anything that was derived from the registry may be out of date.
#[inline]
pub fn generation() -> u64 {
    REGISTRY.get().generation.get()
}

/// The record of that id, also if it is a tombstone.
pub fn find(id: &[u8]) -> Option<Rc<Record>> {
    REGISTRY.get().records.borrow().get(id).cloned()
}

/// A tenant or shadow login that has not been deleted.
pub fn live(id: &[u8]) -> Option<Rc<Record>> {
    find(id).filter(|record| record.is_live_login())
}

pub fn tenant(id: &[u8]) -> Result<Rc<Record>> {
    let found = live(id).filter(|record| record.is_tenant());
    found.ok_or_else(|| error!("ERR no tenant {}; NS.TENANT LIST shows them", crate::error::quoted(id)))
}

pub fn all() -> Vec<Rc<Record>> {
    REGISTRY.get().records.borrow().values().cloned().collect()
}

/// In the order of their ids.
pub fn tenants() -> impl Iterator<Item = Rc<Record>> {
    all().into_iter().filter(|record| record.is_live_login() && record.is_tenant())
}

pub fn is_empty() -> bool {
    REGISTRY.get().records.borrow().is_empty()
}

pub fn by_secret(secret: Hash) -> Option<Rc<Record>> {
    REGISTRY
        .get()
        .by_secret
        .borrow()
        .get(&secret)
        .filter(|record| record.accepts(secret, host::now_ms()))
        .cloned()
}

pub fn by_app_id(app_id: &[u8]) -> Option<Rc<Record>> {
    REGISTRY.get().by_app_id.borrow().get(app_id).cloned()
}

pub fn being_deleted() -> Vec<String> {
    REGISTRY.get().deleting.borrow().iter().cloned().collect()
}

#[inline]
pub fn shadow_is_paused() -> bool {
    REGISTRY.get().paused.get()
}

/// Whether a key is in the shadow, or in the namespace of a tenant, past or present, or of an ACL user.
pub fn is_someones(key: Stored) -> bool {
    let layout = settings::layout();
    layout.shadow().strip(key).is_some()
        || layout.owner_of(key).is_some_and(|name| find(&name).is_some() || User::exists(&name))
}

/// Fails if this server would look for data in other places than where it was put.
pub fn check_layout() -> Result<()> {
    let registry = REGISTRY.get();
    registry
        .file_conflict
        .borrow()
        .clone()
        .or_else(|| registry.peer_conflict.borrow().clone())
        .map_or(Ok(()), Err)
}

/// Notes how the primary, or the rest of the cluster, is set up.
pub fn compare_layout(whose: &str, theirs: &LayoutSettings) {
    note_conflict(&REGISTRY.get().peer_conflict, whose, theirs);
}

fn note_conflict(slot: &RefCell<Option<Error>>, whose: &str, theirs: &LayoutSettings) {
    let conflict = (theirs != settings::layout().settings()).then(|| {
        error!("ERR namespaced commands are off: {whose} was set up with {theirs}; restart with those values")
    });
    if slot.replace(conflict.clone()) != conflict {
        REGISTRY.get().generation.update(|generation| generation + 1);
        conflict.inspect(|conflict| host::log_warning(conflict.reason()));
    }
}

/// Takes in the file's records at load.
pub fn restore(contents: Contents) {
    note_conflict(&REGISTRY.get().file_conflict, "the registry", &contents.layout);
    contents.records.into_values().for_each(|record| install(None, Rc::new(record)));
}

/// Takes in new versions, and returns those that changed anything. May close connections, so it
/// must not run within the command of a client that has a user.
pub fn merge(records: Vec<Record>) -> Vec<Record> {
    let merge_one = |record: Record| {
        let old = find(record.id.as_bytes());
        let new = old.as_ref().map_or_else(|| record.clone(), |old| old.merged(&record));
        (old.as_deref() != Some(&new)).then(|| {
            install(old.as_deref(), Rc::new(new.clone()));
            connections::on_change(old.as_deref(), &new);
            new
        })
    };
    let changed = records.into_iter().filter(Record::is_sound).filter_map(merge_one).collect();
    events::subscribe();
    changed
}

fn install(old: Option<&Record>, new: Rc<Record>) {
    let registry = REGISTRY.get();
    index(old, &new);
    registry.generation.update(|generation| generation + 1);
    gossip::on_change(old, &new);
    if new.id == PAUSE_SWITCH {
        return registry.paused.set(new.suspended.value);
    }
    acl::mark_stale(&new.id);
    connections::schedule_grace(&new);
    if !new.is_tenant() {
        return;
    }
    let limits = new.settings.value.limits;
    match new.life {
        Life::Live if new.suspended.value => spaces::enrol(&new.id, new.born, Standing::Suspended(limits)),
        Life::Live => spaces::enrol(&new.id, new.born, Standing::Active(limits)),
        Life::Deleting => spaces::enrol(&new.id, new.born, Standing::Deleting),
        Life::Deleted => spaces::retire(&new.id),
    }
}

fn index(old: Option<&Record>, new: &Rc<Record>) {
    let registry = REGISTRY.get();
    let (mut by_secret, mut by_app_id) = (registry.by_secret.borrow_mut(), registry.by_app_id.borrow_mut());
    if let Some(old) = old {
        // Another tenant may have taken over the secret or the app id, and arrived first.
        for secret in old.secrets(i64::MIN) {
            if by_secret.get(&secret).is_some_and(|holder| holder.id == old.id) {
                by_secret.remove(&secret);
            }
        }
        if by_app_id.get(old.app_id.as_bytes()).is_some_and(|holder| holder.id == old.id) {
            by_app_id.remove(old.app_id.as_bytes());
        }
    }
    by_secret.extend(new.secrets(host::now_ms()).map(|secret| (secret, new.clone())));
    if new.is_live_login() && new.is_tenant() {
        by_app_id.insert(new.app_id.as_bytes().into(), new.clone());
    }
    let mut deleting = registry.deleting.borrow_mut();
    if new.life == Life::Deleting {
        deleting.insert(new.id.clone())
    } else {
        deleting.remove(&new.id)
    };
    registry.records.borrow_mut().insert(new.id.as_bytes().into(), new.clone());
}

/// What the registry knows of one of its ACL users.
pub struct Identity {
    pub tenant_or_login: String,
    pub read_only: bool,
}

pub fn identify(user: &[u8]) -> Option<Identity> {
    live(user).map(|record| Identity { tenant_or_login: record.id.clone(), read_only: false })
}
