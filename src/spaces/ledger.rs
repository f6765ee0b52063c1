//! Keeps every index in step with the keyspace, by the server's events.
//!
//! Listening costs every client a little for each key that is made, removed or given a TTL, so it
//! starts only with the first namespace. Some keys come and go without an event. That shows in the
//! size of their database, which tells that an index may be wrong, and never which or how.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::changes;
use super::space::Space;
use super::table::{self, Route, TABLE, route};
use crate::host::{Arg, Ctx, Event, Global, KeyEvents, KeyListener};
use crate::keyspace::{self, Coverage, Drain, Names, Segments};
use crate::namespace::Prefix;
use crate::usage::{self, Touch, cpu, expiry};
use crate::{settings, tasks};

#[derive(Default)]
pub(super) struct Ledger {
    /// The size of each database by the events.
    sizes: RefCell<Vec<i64>>,
    /// How often keys have gone without an event.
    pub doubts: Cell<u64>,
    pub segments: RefCell<Segments>,
    /// How often keys have come without an event, and how often they had when the last census began.
    pub losses: Cell<u64>,
    pub losses_made_good: Cell<u64>,
    /// The server is loading into spare databases, which it may or may not put in place.
    loads_aside: Cell<bool>,
    pub wants_census: Cell<bool>,
}

pub(super) static LEDGER: Global<Ledger> = Global::new();

#[inline]
pub(super) fn is_listening() -> bool {
    TABLE.get().shadow_roots.get().is_some()
}

#[inline]
pub fn listen() {
    if !is_listening() {
        start();
    }
}

#[cold]
fn start() {
    let layout = settings::layout();
    let root = |prefix| Rc::new(Space::new(None, true, prefix, Prefix::default(), None));
    let roots = TABLE.get().shadow_roots.get_or_init(|| [root(layout.shadow().clone()), root(layout.runs())]);
    roots.iter().for_each(|root| root.apply_shadow_budget());
    usage::read_server_policy();
    let classes =
        KeyEvents::NEW | KeyEvents::GENERIC | KeyEvents::EXPIRED | KeyEvents::EVICTED | KeyEvents::LOADED;
    Ctx::background().listen_to_keys::<Ledger>(classes);
    check_sizes();
}

/// Whether the segments cover every key that has no namespace.
pub(super) fn has_seen_keyspace() -> bool {
    LEDGER.get().losses.get() == LEDGER.get().losses_made_good.get()
}

/// Whether keys that belong to no known namespace may lie under a tenant's prefix.
pub(super) fn may_hold_keys(production: &Prefix, shadow: bool) -> bool {
    let name = settings::layout().name_in(production.bytes()).unwrap_or_default();
    !has_seen_keyspace() || LEDGER.get().segments.borrow().may_hold(shadow, name)
}

pub(super) fn open(space: &Space) {
    check_sizes();
    open_within(space, may_hold_keys(&space.production, space.shadow));
}

pub(super) fn open_within(space: &Space, may_hold_keys: bool) {
    space.upkeep.checked.set(Some(LEDGER.get().doubts.get()));
    if may_hold_keys {
        cover(space, Coverage::Partial);
    }
}

/// Its keys, if it leaves any, belong to no namespace from now on.
pub(super) fn close(space: &Space) {
    if space.account.keys() > 0 || space.account.coverage() != Coverage::Whole {
        let name = settings::layout().name_in(space.production.bytes()).unwrap_or_default();
        LEDGER.get().segments.borrow_mut().note(space.shadow, name);
    }
    close_within(space);
}

/// Its keys stay those of the namespace around it.
pub(super) fn close_within(space: &Space) {
    let mut index = space.account.index_mut();
    release(index.renumber(|_| None));
    index.cover(Coverage::Whole);
}

/// Has an index filled, or its names dropped.
pub(super) fn cover(space: &Space, coverage: Coverage) {
    if space.account.coverage() == Coverage::Partial {
        space.upkeep.checked.set(None);
    }
    space.account.index_mut().cover(coverage);
    space.upkeep.in_census.set(false);
    if coverage == Coverage::Partial {
        LEDGER.get().wants_census.set(true);
        if space.account.keys() == 0 {
            space.account.remeasure();
        }
    }
}

/// Frees sets of names, large ones a slice at a time.
pub(super) fn release(sets: Vec<Names>) {
    for mut drain in sets.into_iter().filter(|names| names.len() > 100_000).map(Drain::from) {
        tasks::spawn(async move {
            while drain.take_some(|_| {}) {
                tasks::breathe().await;
            }
        });
    }
}

/// Keys have come without an event, so every index has to be filled again.
pub(super) fn lose_track() {
    let ledger = LEDGER.get();
    ledger.losses.update(|losses| losses + 1);
    ledger.doubts.update(|doubts| doubts + 1);
    for space in table::select(|_| true) {
        let is_named = space.account.coverage() != Coverage::Counted;
        cover(&space, if is_named { Coverage::Partial } else { Coverage::Counted });
        space.account.remeasure();
    }
    ledger.wants_census.set(true);
}

#[inline]
fn add_to_size(db: i32, change: i64) -> i64 {
    let mut sizes = LEDGER.get().sizes.borrow_mut();
    if sizes.len() <= db as usize {
        sizes.resize(db as usize + 1, 0);
    }
    sizes[db as usize] += change;
    sizes[db as usize]
}

/// False if there is no such database. Not in the middle of a command that writes.
pub(super) fn check_size(db: i32) -> bool {
    let Some(ctx) = Ctx::on_database(db) else { return false };
    let surplus = ctx.database_size() as i64 - add_to_size(db, 0);
    add_to_size(db, surplus);
    match surplus {
        0 => {}
        1.. => lose_track(),
        _ => LEDGER.get().doubts.update(|doubts| doubts + 1),
    }
    true
}

pub(super) fn check_sizes() {
    _ = (0..).find(|&db| !check_size(db));
}

#[inline]
pub(super) fn note_unclaimed(route: &Route) {
    if let Some(name) = route.unclaimed {
        LEDGER.get().segments.borrow_mut().note(route.root.is_some(), name);
    }
}

#[inline]
fn came(db: i32, key: &[u8]) {
    let route = route(key);
    note_unclaimed(&route);
    for space in route.spaces() {
        space.account.add_key(db, key);
        changes::note_key(space, db, key);
    }
    add_to_size(db, 1);
}

/// Removes a key with no event; false if it was gone. Not while the server is paused.
pub fn remove_key(ctx: Ctx, key: Arg) -> bool {
    let existed = ctx.unlink(key);
    if existed {
        went(ctx.database(), key.bytes());
    }
    existed
}

/// Takes a key out of its namespaces, and returns them.
#[inline]
pub(super) fn went(db: i32, key: &[u8]) -> Route<'_> {
    add_to_size(db, -1);
    strike(db, key)
}

/// The same for a key that had gone without an event.
#[inline]
pub(super) fn strike(db: i32, key: &[u8]) -> Route<'_> {
    let route = route(key);
    for space in route.spaces() {
        space.account.remove_key(db, key);
        changes::note_key(space, db, key);
    }
    route
}

impl KeyListener for Ledger {
    fn on_key_event(ctx: Ctx, _class: KeyEvents, event: &[u8], key: Arg) {
        match event {
            b"new" => {
                came(ctx.database(), key.bytes());
                expiry::on_new_key(ctx, key);
            }
            b"loaded" if !LEDGER.get().loads_aside.get() => came(ctx.database(), key.bytes()),
            b"del" | b"evicted" | b"rename_from" | b"move_from" => _ = went(ctx.database(), key.bytes()),
            b"expired" => {
                let route = went(ctx.database(), key.bytes());
                cpu::charge_expiry(route.spaces().last().map(|space| &space.cpu));
                route.spaces().for_each(|space| space.account.expired.update(|count| count + 1));
            }
            b"expire" => expiry::on_new_deadline(ctx, key),
            b"rename_to" | b"copy_to" | b"move_to" | b"restore" => on_arrival(ctx, key),
            _ => {}
        }
    }
}

/// A whole value came under this name. If it replaced one, the server told us of the new key and not of
/// the old one. An index knows that by the name. One without names goes by the size of the database.
fn on_arrival(ctx: Ctx, key: Arg) {
    let (db, doubts) = (ctx.database(), LEDGER.get().doubts.get());
    let is_one_too_many = add_to_size(db, 0) == ctx.database_size() as i64 + 1;
    let mut is_explained = false;
    for space in route(key.bytes()).spaces() {
        // An index in doubt may have had the name from a key that went long ago.
        is_explained |= space.account.has_replaced() && space.upkeep.checked.get() == Some(doubts);
        if is_one_too_many && space.account.index().coverage_of(db) == Coverage::Counted {
            space.account.index_mut().remove(db, b"");
        }
        space.account.touch(db, (key, key.bytes()), Touch::UNKNOWN, || None);
    }
    add_to_size(db, -i64::from(is_one_too_many && is_explained));
}

/// What an event makes of each database's number, if it changes any. `None` is an emptied one.
pub(super) fn renumbering(event: &Event) -> Option<Box<dyn Fn(i32) -> Option<i32>>> {
    match *event {
        Event::Flushed(flushed) => {
            Some(Box::new(move |db| flushed.filter(|&flushed| flushed != db).map(|_| db)))
        }
        Event::Swapped(a, b) => {
            Some(Box::new(move |db| Some(if db == a || db == b { a + b - db } else { db })))
        }
        Event::LoadingEnded if LEDGER.get().loads_aside.get() => Some(Box::new(|_| None)),
        _ => None,
    }
}

pub(super) fn on_server_event(event: &Event) {
    let ledger = LEDGER.get();
    if let Some(new_number) = renumbering(event) {
        for (db, size) in (0..).zip(ledger.sizes.take()) {
            new_number(db).map(|db| add_to_size(db, size));
        }
        for space in table::select(|_| true) {
            release(space.account.index_mut().renumber(&new_number));
            space.account.renumber_gauge(&new_number);
            space.upkeep.search.take();
        }
        keyspace::databases_changed();
    }
    match event {
        Event::Tick => check_sizes(),
        Event::Configured(b"maxmemory-policy") => usage::read_server_policy(),
        Event::Flushed(None) => {
            ledger.loads_aside.set(false);
            ledger.segments.take();
        }
        Event::LoadingStarted => ledger.loads_aside.set(!keyspace::databases().is_empty()),
        Event::LoadingEnded => {
            ledger.loads_aside.set(false);
            check_sizes();
            table::select(|_| true).iter().for_each(|space| space.account.remeasure());
        }
        _ => {}
    }
}
