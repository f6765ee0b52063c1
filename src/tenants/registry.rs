//! The records in memory, and the ways to look them up.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::credential::{BEFORE_LABEL, Credential};
use super::record::{Life, PAUSE_SWITCH, Record};
use super::secret::Hash;
use crate::error::{Error, Result, error};
use crate::host::{self, Global, User};
use crate::namespace::LayoutSettings;
use crate::settings;

/// Nodes compare their registries in this many parts.
pub const BUCKETS: usize = 32;

#[derive(Default)]
struct Registry {
    records: RefCell<BTreeMap<Box<[u8]>, Rc<Record>>>,
    /// Includes secrets whose grace is over.
    by_secret: RefCell<HashMap<Hash, Credential>>,
    by_app_id: RefCell<HashMap<Box<[u8]>, Rc<Record>>>,
    deleting: RefCell<BTreeSet<String>>,
    sums: RefCell<[u64; BUCKETS]>,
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

pub fn matching(wanted: impl Fn(&Record) -> bool) -> Vec<Rc<Record>> {
    REGISTRY.get().records.borrow().values().filter(|record| wanted(record)).cloned().collect()
}

pub fn len() -> usize {
    REGISTRY.get().records.borrow().len()
}

/// Whether anything has been placed by this node's layout.
pub fn has_logins() -> bool {
    REGISTRY.get().records.borrow().values().any(|record| !record.is_configuration())
}

/// Fails if a new record could be mistaken for another.
pub fn check_unique(new: &Record) -> Result<()> {
    if by_app_id(new.app_id.as_bytes()).is_some() || by_secret(new.credentials.value.current).is_some() {
        return Err(Error::fixed("ERR another tenant has that APPID or SECRET; each needs its own"));
    }
    Ok(())
}

pub fn is_empty() -> bool {
    REGISTRY.get().records.borrow().is_empty()
}

/// The credential whose ACL user has this name.
pub fn credential(user: &[u8]) -> Option<Credential> {
    if let Some(record) = live(user) {
        return Credential::all_of(&record).next();
    }
    let (id, label) = str::from_utf8(user).ok()?.split_once(BEFORE_LABEL)?;
    Credential::all_of(&live(id.as_bytes())?).find(|credential| credential.label() == Some(label))
}

pub struct Identity {
    /// The id of its record: a tenant, or a shadow login.
    pub tenant_or_login: String,
    pub read_only: bool,
}

/// Who an ACL user is, if the registry made it.
pub fn identify(user: &[u8]) -> Option<Identity> {
    let credential = credential(user)?;
    Some(Identity { tenant_or_login: credential.record.id.clone(), read_only: credential.is_read_only() })
}

pub fn by_secret(secret: Hash) -> Option<Credential> {
    let by_secret = REGISTRY.get().by_secret.borrow();
    by_secret.get(&secret).filter(|credential| credential.accepts(secret, host::now_ms())).cloned()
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
pub fn is_someones(key: &[u8]) -> bool {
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

pub fn compare_file_layout(theirs: &LayoutSettings) {
    note_conflict(&REGISTRY.get().file_conflict, "the registry", theirs);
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

pub fn bucket(record: &Record) -> usize {
    crc32fast::hash(record.id.as_bytes()) as usize % BUCKETS
}

/// A checksum of the records in each bucket.
pub fn sums() -> [u64; BUCKETS] {
    *REGISTRY.get().sums.borrow()
}

/// Equal on all nodes that hold the same records.
pub fn digest() -> u32 {
    sums().iter().fold(0, |digest, &sum| digest ^ sum as u32)
}

/// Puts a record in the place of its last version.
pub fn put(new: &Rc<Record>) {
    let registry = REGISTRY.get();
    let old = registry.records.borrow_mut().insert(new.id.as_bytes().into(), new.clone());
    let (mut by_secret, mut by_app_id) = (registry.by_secret.borrow_mut(), registry.by_app_id.borrow_mut());
    if let Some(old) = &old {
        // Another tenant may have taken over the secret or the app id, and arrived first.
        for secret in Credential::all_of(old).flat_map(|credential| credential.secrets(i64::MIN)) {
            if by_secret.get(&secret).is_some_and(|holder| holder.record.id == old.id) {
                by_secret.remove(&secret);
            }
        }
        if by_app_id.get(old.app_id.as_bytes()).is_some_and(|holder| holder.id == old.id) {
            by_app_id.remove(old.app_id.as_bytes());
        }
    }
    for credential in Credential::all_of(new) {
        by_secret.extend(
            credential.secrets(host::now_ms()).into_iter().map(|secret| (secret, credential.clone())),
        );
    }
    if new.is_live_login() && new.is_tenant() {
        by_app_id.insert(new.app_id.as_bytes().into(), new.clone());
    }
    let mut deleting = registry.deleting.borrow_mut();
    if new.life == Life::Deleting {
        deleting.insert(new.id.clone())
    } else {
        deleting.remove(&new.id)
    };
    if new.id == PAUSE_SWITCH {
        registry.paused.set(new.suspended.value);
    }
    for record in old.iter().chain([new]) {
        let hash = Sha256::digest(serde_json::to_vec(&**record).expect("records are plain data"));
        registry.sums.borrow_mut()[bucket(record)] ^=
            u64::from_le_bytes(*hash.first_chunk().expect("32 bytes"));
    }
    registry.generation.update(|generation| generation + 1);
}
