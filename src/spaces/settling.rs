//! What is done after a command, before the next one of anyone: the server's eviction comes after that.
//!
//! No table tells what every command allocates. So the server's memory is read before a write and
//! after it, and if it has jumped, the keys that the write touched are measured.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::eviction::{self, Cause};
use super::space::Space;
use super::upkeep::Chore;
use super::{pressure, table};
use crate::host::{self, Arg, Ctx, Event, Global, Str};
use crate::tasks;
use crate::usage::{Measured, Touch, cpu};

/// The longest that eviction holds up the next command: mostly, and when writes outrun it.
const SLICE: Duration = Duration::from_micros(500);
const LONG_SLICE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Unsettled {
    wanted: Cell<bool>,
    /// The keys written since the server's memory was read, and what the writes should take at most.
    written: RefCell<Vec<(i32, Str)>>,
    expected: Cell<u64>,
    used_before: Cell<u64>,
    /// Namespaces that may have to evict.
    over: RefCell<Vec<Rc<Space>>>,
    search: Chore,
}

static UNSETTLED: Global<Unsettled> = Global::new();

#[inline(always)]
pub fn wants_settling() -> bool {
    UNSETTLED.get().wanted.get()
}

/// A connection has sent a command to the shadow.
#[inline]
pub fn note_shadow_client(client: u64) {
    if pressure::note_client(client) {
        UNSETTLED.get().wanted.set(true);
    }
}

/// A write that should take `expected` bytes at most is about to run.
#[inline]
pub(super) fn watch(db: i32, key: Arg, expected: u64) {
    let unsettled = UNSETTLED.get();
    let mut written = unsettled.written.borrow_mut();
    if written.is_empty() {
        unsettled.used_before.set(host::used_memory().unwrap_or(0));
        unsettled.expected.set(0);
    }
    written.push((db, key.hold()));
    unsettled.expected.update(|sum| sum.saturating_add(expected));
    unsettled.wanted.set(true);
}

/// Books what the watched writes took beyond what was expected. They must have run.
#[inline]
pub(super) fn book_growth() {
    let unsettled = UNSETTLED.get();
    if !unsettled.written.borrow().is_empty() {
        let grown = host::used_memory().unwrap_or(0).saturating_sub(unsettled.used_before.get());
        if grown > unsettled.expected.get() {
            book_surprise(grown);
        }
        unsettled.written.borrow_mut().clear();
    }
}

#[cold]
fn book_surprise(grown: u64) {
    for (db, key) in UNSETTLED.get().written.take() {
        for space in table::owners(key.bytes()) {
            let state = Ctx::on_database(db).and_then(|ctx| ctx.peek(key.arg()));
            space.account.touch(db, (key.arg(), key.bytes()), Touch::grew(grown), || state);
            if space.account.held_at_most().is_none_or(|held| held > space.limits().maxmemory) {
                evict_later(&space);
            }
        }
    }
}

/// Has a namespace brought back within its quota before the next command, if its policy allows that.
pub(super) fn evict_later(space: &Rc<Space>) {
    let mut over = UNSETTLED.get().over.borrow_mut();
    if space.may_evict() && over.last().is_none_or(|last| last.id != space.id) {
        over.push(space.clone());
        UNSETTLED.get().wanted.set(true);
    }
}

/// Whether it is over its quota, or within `slack` bytes of it.
fn is_over(space: &Space, slack: u64) -> bool {
    let (account, limits) = (&space.account, space.limits());
    (limits.maxkeys > 0 && account.keys() > limits.maxkeys)
        || (limits.maxmemory > 0 && account.held() + slack > limits.maxmemory)
}

/// Goes a little below the quota, so that the next few writes pass without a look.
fn evict_excess(space: &Space) -> bool {
    is_over(space, (space.limits().maxmemory / 512).min(32 << 10))
        && eviction::evict_one(space, Cause::Policy(space.account.policy()))
}

/// Evicts for a moment, and leaves the rest to the background.
fn shrink(space: Rc<Space>) {
    space.account.measure_written(true);
    space.confirm_scripts();
    if !is_over(&space, 0) {
        return;
    }
    let (started, mut has_more) = (Instant::now(), true);
    let slice = || if space.account.is_far_over() { LONG_SLICE } else { SLICE };
    if eviction::is_allowed() {
        cpu::on_behalf(&space.cpu, || {
            while has_more && started.elapsed() < slice() {
                has_more = (0..8).all(|_| evict_excess(&space));
            }
        });
    }
    if has_more && eviction::is_allowed() && !space.upkeep.is_shrinking.replace(true) {
        tasks::spawn(cpu::metered(space.cpu.clone(), async move {
            while eviction::is_allowed() && evict_excess(&space) {
                tasks::breathe().await;
            }
            space.upkeep.is_shrinking.set(false);
        }));
    }
}

/// Between two commands, never within one. `client` has sent the next, if a connection has. False if
/// that connection has been closed, and its command must not reach the server's eviction.
#[inline]
pub fn settle(client: Option<u64>) -> bool {
    let unsettled = UNSETTLED.get();
    book_growth();
    if !unsettled.over.borrow().is_empty() && !host::is_yielding() {
        unsettled.over.take().into_iter().for_each(shrink);
        host::memory::propagate();
    }
    unsettled.wanted.set(pressure::is_watching() || !unsettled.over.borrow().is_empty());
    pressure::relieve(client)
}

pub(super) fn on_server_event(event: &Event) {
    UNSETTLED.get().wanted.update(|wanted| wanted || pressure::is_watching());
    match event {
        Event::BeforeSleep if wants_settling() => _ = settle(None),
        Event::Tick => {
            let has_limit = |space: &Space| {
                space.is_guarded() && (space.account.keys() > 0 || space.account.scripts.get() > 0)
            };
            for space in UNSETTLED.get().search.run(|| table::select(has_limit)) {
                space.account.measure_written(true);
                space.check_scripts();
                if space.may_evict()
                    && space.account.measured.get() == Measured::Yes
                    && !space.upkeep.is_shrinking.get()
                {
                    shrink(space);
                }
            }
        }
        _ => {}
    }
}
