//! Keys under the shadow prefix that are some application's own, and no test data.
//!
//! Test data always has a TTL, and until an ordinary client writes under the prefix, that settles it.
//! From then on a key is test data only if this process has seen the shadow write it.

use std::cell::{Cell, RefCell};

use super::ledger::renumbering;
use super::table::{route, shadow_roots};
use crate::host::{self, Ctx, Event, Global, KeyState, State};
use crate::keyspace::{Coverage, Index};

#[derive(Default)]
struct Origins {
    has_happened: Cell<bool>,
    /// At the last tick this was a primary, and no ordinary write was known of. So all its keys are test data.
    was_clean: Cell<bool>,
    /// For each root of test data, the keys that the shadow wrote. Some may have gone since.
    own: RefCell<[Index; 2]>,
}

static ORIGINS: Global<Origins> = Global::new();

/// Whether an ordinary client has ever written under the prefix. The registry makes that last.
#[inline]
pub fn has_happened() -> bool {
    ORIGINS.get().has_happened.get()
}

/// It has happened: on another node, or before a restart.
pub fn remember() {
    if ORIGINS.get().was_clean.get() {
        keep_origins();
    }
    ORIGINS.get().has_happened.set(true);
}

fn keep_origins() {
    let origins = ORIGINS.get();
    if !origins.has_happened.replace(true) {
        for (own, root) in origins.own.borrow_mut().iter_mut().zip(shadow_roots()) {
            *own = root.account.index().clone();
            own.cover(Coverage::Whole);
        }
    }
}

fn with_own<T>(key: &[u8], work: impl FnOnce(&mut Index, &[u8]) -> T) -> Option<T> {
    let root = route(key).root?;
    let at = shadow_roots().iter().position(|other| other.id == root.id)?;
    Some(work(&mut ORIGINS.get().own.borrow_mut()[at], root.logical(key)))
}

/// Whether an ordinary client's write to this key under the shadow prefix would be news.
pub fn is_unnoted(key: &[u8]) -> bool {
    let is_own = |own: &mut Index, name: &[u8]| own.databases().iter().any(|&db| own.contains(db, name));
    !has_happened() || with_own(key, is_own) == Some(true)
}

/// An ordinary client is about to write it. The database of a script's call is not known, so it counts for all.
pub fn note_write(key: &[u8]) {
    if !has_happened() {
        host::log_warning(
            "an ordinary client has written under ns.shadow-prefix; test data of unknown origin is now left to expire",
        );
        keep_origins();
    }
    with_own(key, |own, name| own.databases().into_iter().for_each(|db| own.remove(db, name)));
}

/// The shadow is about to write this key, which is not foreign.
#[inline]
pub(super) fn note_own(db: i32, key: &[u8]) {
    if has_happened() {
        with_own(key, |own, name| own.add(db, name));
    }
}

#[inline]
pub fn is_foreign(db: i32, key: &[u8], state: KeyState) -> bool {
    state.deadline.is_none()
        || (has_happened() && with_own(key, |own, name| own.contains(db, name)) != Some(true))
}

/// Forgets some of the names whose keys have gone. Not at their events: a command may remove a key
/// and make it anew.
fn prune() {
    const PAGES: usize = 64;
    for (own, root) in ORIGINS.get().own.borrow_mut().iter_mut().zip(shadow_roots()) {
        let index = root.account.index();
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
        origins.own.borrow_mut().iter_mut().for_each(|own| drop(own.renumber(&new_number)));
    }
    match event {
        Event::Tick if Ctx::background().state().contains(State::REPLICA) => {
            origins.was_clean.set(false);
            origins.own.take();
        }
        Event::Tick if has_happened() => prune(),
        Event::Tick => origins.was_clean.set(true),
        Event::LoadingStarted => origins.was_clean.set(false),
        _ => {}
    }
}
