//! Keys under the shadow prefix that are some application's own, and no test data.
//!
//! Test data always has a TTL, and until an ordinary client writes under the prefix, that settles it.
//! From then on a key is test data only if this process has seen the shadow write it.
//! The unnamed shadow and the named runs are judged apart: no application uses the runs' prefix by chance.

use std::cell::{Cell, RefCell};

use super::ledger::renumbering;
use super::table::shadow_roots;
use crate::host::{self, Ctx, Event, Global, KeyState, State};
use crate::keyspace::{Coverage, Index};
use crate::namespace::RESERVED;
use crate::settings;

/// Each array is in the order of the roots of test data.
#[derive(Default)]
struct Origins {
    has_happened: [Cell<bool>; 2],
    /// At the last tick this was a primary. So a root with no known ordinary write holds test data alone.
    was_primary: Cell<bool>,
    /// The keys that the shadow wrote. Some may have gone since.
    own: [RefCell<Index>; 2],
}

static ORIGINS: Global<Origins> = Global::new();

/// Whether an ordinary client has ever written under this root's prefix. The registry makes that last.
#[inline]
pub fn has_happened(root: usize) -> bool {
    ORIGINS.get().has_happened[root].get()
}

#[inline]
fn has_happened_anywhere() -> bool {
    ORIGINS.get().has_happened.iter().any(Cell::get)
}

/// It has happened: on another node, or before a restart.
pub fn remember(root: usize) {
    if ORIGINS.get().was_primary.get() {
        keep_origins(root);
    }
    ORIGINS.get().has_happened[root].set(true);
}

fn keep_origins(root: usize) {
    let origins = ORIGINS.get();
    if !origins.has_happened[root].replace(true)
        && let Some(space) = shadow_roots().get(root)
    {
        let mut own = space.account.index().clone();
        own.cover(Coverage::Whole);
        origins.own[root].replace(own);
    }
}

/// The root that a key under the shadow prefix belongs to, and its name there.
fn locate(key: &[u8]) -> (usize, &[u8]) {
    let name = &key[settings::layout().shadow().bytes().len()..];
    name.strip_prefix(RESERVED).map_or((0, name), |name| (1, name))
}

/// `None` where no ordinary client has written.
fn with_own<T>(key: &[u8], work: impl FnOnce(&mut Index, &[u8]) -> T) -> Option<T> {
    let (root, name) = locate(key);
    has_happened(root).then(|| work(&mut ORIGINS.get().own[root].borrow_mut(), name))
}

/// Whether an ordinary client's write to this key under the shadow prefix would be news.
pub fn is_unnoted(key: &[u8]) -> bool {
    with_own(key, |own, name| own.databases().iter().any(|&db| own.contains(db, name))).unwrap_or(true)
}

/// An ordinary client is about to write it. The database of a script's call is not known, so it counts for all.
pub fn note_write(key: &[u8]) {
    let (root, _) = locate(key);
    if !has_happened(root) {
        host::log_warning(
            "an ordinary client has written under ns.shadow-prefix; test data of unknown origin is now left to expire",
        );
        keep_origins(root);
    }
    with_own(key, |own, name| own.databases().into_iter().for_each(|db| own.remove(db, name)));
}

/// The shadow is about to write this key, which is not foreign.
#[inline]
pub(super) fn note_own(db: i32, key: &[u8]) {
    if has_happened_anywhere() {
        with_own(key, |own, name| own.add(db, name));
    }
}

#[inline]
pub fn is_foreign(db: i32, key: &[u8], state: KeyState) -> bool {
    state.deadline.is_none()
        || (has_happened_anywhere() && with_own(key, |own, name| own.contains(db, name)) == Some(false))
}

/// Forgets some of the names whose keys have gone. Not at their events: a command may remove a key
/// and make it anew.
fn prune() {
    const PAGES: usize = 64;
    for (own, root) in ORIGINS.get().own.iter().zip(shadow_roots()) {
        let (mut own, index) = (own.borrow_mut(), root.account.index());
        for db in own.databases() {
            if own.count(db) < 2 * index.count(db) + 1000 {
                continue;
            }
            let (mut gone, mut cursor) = (Vec::new(), fastrand::u32(..));
            for _ in 0..PAGES {
                cursor = own.page(db, cursor, |name| gone.push(name.to_vec()));
            }
            gone.retain(|name| !index.may_contain(db, name));
            gone.iter().for_each(|name| own.remove(db, name));
        }
    }
}

/// Before the ledger, which forgets how a load went.
pub(super) fn on_server_event(event: &Event) {
    let origins = ORIGINS.get();
    if let Some(new_number) = renumbering(event) {
        origins.own.iter().for_each(|own| drop(own.borrow_mut().renumber(&new_number)));
    }
    match event {
        Event::Tick if Ctx::background().state().contains(State::REPLICA) => {
            origins.was_primary.set(false);
            origins.own.iter().for_each(|own| drop(own.take()));
        }
        Event::Tick => {
            origins.was_primary.set(true);
            prune();
        }
        Event::LoadingStarted => origins.was_primary.set(false),
        _ => {}
    }
}
