//! Frees memory before the server must, so that its eviction and its `OOM` reach nobody else.
//!
//! In this order: what the connections of a load test hold, test data, the indexes, and keys of the
//! largest tenant whose policy allows it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::eviction::{self, Cause};
use super::space::Space;
use super::table::{self, shadow_roots};
use super::upkeep::Chore;
use super::{ledger, survey};
use crate::host::{self, Ctx, Event, Global, State, memory};
use crate::keyspace::{self, Coverage};
use crate::settings;

/// How long it holds up one command: while the server has room still, and for tenants when it has none.
const SLICE: Duration = Duration::from_micros(500);
const LONGEST_STALL: Duration = Duration::from_millis(50);

/// The longest wait for the thread that frees large values.
const FREEING: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Pressure {
    /// `maxmemory`; 0 where the server does not hold itself to it.
    limit: Cell<u64>,
    is_configured: Cell<bool>,
    /// Below this `used_memory` there is nothing to do.
    calm_below: Cell<u64>,
    /// Nothing could be freed, so it waits for the next tick or the next test data.
    has_given_up: Cell<bool>,
    /// Keys are evicted even without the indexes, so those are not to blame.
    evicts_anyway: Cell<bool>,
    /// The server's count when it last gave up.
    server_evictions: Cell<u64>,
    shadow_clients: RefCell<HashSet<u64>>,
    last_shadow_client: Cell<u64>,
    holdings: Cell<Option<Holdings>>,
    /// The tenants that give up keys, and how many more each does before the choice is made again.
    largest: RefCell<Vec<(Rc<Space>, u64)>>,
    restoring: Chore,
}

static PRESSURE: Global<Pressure> = Global::new();

/// The memory that a connection holds in the shadow beside its replies: by queued commands, watched and tracked
/// keys, and subscriptions. `None` if it has none of those.
type Holdings = fn(u64) -> Option<u64>;

pub fn learn_holdings(holdings: Holdings) {
    PRESSURE.get().holdings.set(Some(holdings));
}

/// All that closing a connection would free. `None` if it has gone, or is idle and holds nothing.
fn hoard(client: u64) -> Option<u64> {
    let (unread, held) = (memory::unread_replies(client)?, PRESSURE.get().holdings.get()?(client));
    (unread > 0 || held.is_some()).then(|| unread + held.unwrap_or(0))
}

#[inline]
pub(super) fn is_watching() -> bool {
    PRESSURE.get().limit.get() > 0 && !PRESSURE.get().has_given_up.get()
}

/// A connection has sent a command to the shadow. True if there is something to watch again.
#[inline]
pub(super) fn note_client(client: u64) -> bool {
    let pressure = PRESSURE.get();
    if pressure.last_shadow_client.replace(client) != client {
        pressure.shadow_clients.borrow_mut().insert(client);
    }
    // Where the filter cannot tell whose turn it is, a connection has to be stopped before memory is short.
    if !host::knows_callers()
        && is_watching()
        && memory::unread_replies(client) > Some(pressure.limit.get() / 8)
    {
        close_hoarders(pressure.limit.get(), Some(client));
    }
    pressure.has_given_up.get() && spares_production() && pressure.has_given_up.take()
}

fn spares_production() -> bool {
    settings::get().shadow_watermark.get() > 0
}

/// Where freeing starts.
fn line() -> u64 {
    let limit = PRESSURE.get().limit.get();
    limit - limit / 100
}

/// False if `client` has been closed.
#[inline]
pub(super) fn relieve(client: Option<u64>) -> bool {
    !is_watching()
        || host::used_memory().unwrap_or(0) < PRESSURE.get().calm_below.get()
        || relieve_now(client)
}

#[inline(never)]
fn relieve_now(client: Option<u64>) -> bool {
    let pressure = PRESSURE.get();
    let (used, counted) = (host::used_memory().unwrap_or(0), memory::counted());
    // The buffers that do not count may empty at any time.
    pressure.calm_below.set(line() + used.saturating_sub(counted).min(pressure.limit.get() / 200));
    if counted < line() || host::is_yielding() {
        return true;
    }
    if spares_production() && close_hoarders(pressure.limit.get(), client) {
        return false;
    }
    let started = Instant::now();
    while is_short(started) {
        let may_remove = eviction::is_allowed();
        let drop_test_data = || shadow_roots().iter().any(|root| eviction::evict_one(root, Cause::TestData));
        if may_remove && spares_production() && drop_test_data() || drop_indexes() {
            continue;
        }
        if !may_remove || started.elapsed() > LONGEST_STALL {
            break;
        }
        if !evict_from_largest() {
            pressure.server_evictions.set(server_evictions());
            pressure.has_given_up.set(true);
            break;
        }
        pressure.evicts_anyway.set(true);
    }
    memory::propagate();
    true
}

fn server_evictions() -> u64 {
    Ctx::background().info_numbers(c"stats", [c"evicted_keys"])[0]
}

/// Whether more has to go before the next command.
fn is_short(started: Instant) -> bool {
    let limit = PRESSURE.get().limit.get();
    let is_full = || memory::counted() >= limit - limit / 400;
    while memory::is_being_freed() && is_full() && started.elapsed() < FREEING {
        std::thread::yield_now();
    }
    is_full() || (memory::counted() >= line() && !memory::is_being_freed() && started.elapsed() < SLICE)
}

/// Closes the shadow's connections whose memory matters beside `limit`. True if `current` is one, whose
/// memory cannot be freed before its command has been turned away.
pub fn close_hoarders(limit: u64, current: Option<u64>) -> bool {
    let clients = PRESSURE.get().shadow_clients.borrow().clone();
    let mut sizes: Vec<_> = clients.into_iter().filter_map(|id| Some((hoard(id)?, id))).collect();
    sizes.sort_unstable();
    let mut held: u64 = sizes.iter().map(|&(bytes, _)| bytes).sum();
    let mut is_current_closed = false;
    while held > (limit / 64).max(256 << 10)
        && let Some((bytes, id)) = sizes.pop()
    {
        held -= bytes;
        host::log_warning(&format!(
            "closing shadow connection {id}: it holds {bytes} bytes, and memory is short"
        ));
        is_current_closed |= Some(id) == current;
        if Some(id) == current
            || !host::knows_callers()
            || Ctx::background().call(c"CLIENT", &[b"KILL", b"ID", id.to_string().as_bytes()]).is_err()
        {
            memory::cut_off(id);
        }
    }
    is_current_closed
}

/// Whether a scan of the server finds its keys about as fast as an index would.
fn is_large_part(space: &Space, one_in: u64, server_keys: u64) -> bool {
    space.account.keys() * one_in > server_keys
}

fn server_keys() -> u64 {
    keyspace::databases().iter().map(|&(_, size)| size).sum()
}

/// Gives up the largest indexes, until there is room or the rest are too small to matter. False if it gave up none.
fn drop_indexes() -> bool {
    let pressure = PRESSURE.get();
    if !pressure.largest.borrow().is_empty() {
        return false;
    }
    let (bytes, keys) = (|space: &Space| space.account.index().bytes(), server_keys());
    let mut spaces = table::select(|space| {
        bytes(space) > 0 && (!pressure.evicts_anyway.get() || is_large_part(space, 4, keys))
    });
    spaces.sort_by_cached_key(|space| bytes(space));
    let (mut left, count): (u64, _) = (spaces.iter().map(|space| bytes(space)).sum(), spaces.len());
    while left > pressure.limit.get() / 256
        && memory::counted() >= line() - pressure.limit.get() / 100
        && let Some(space) = spaces.pop()
    {
        left -= bytes(&space);
        ledger::cover(&space, Coverage::Counted);
    }
    spaces.len() < count
}

fn restore_indexes() {
    const BYTES_A_KEY: u64 = 64;
    let (pressure, keys) = (PRESSURE.get(), server_keys());
    let limit = pressure.limit.get();
    let mut room = if limit == 0 { u64::MAX } else { (limit - limit / 10).saturating_sub(memory::counted()) };
    pressure.evicts_anyway.update(|anyway| anyway && room == 0);
    for space in table::select(|space| space.account.coverage() == Coverage::Counted) {
        let left = room.checked_sub(1 + space.account.keys() * BYTES_A_KEY);
        if left.is_some() || (pressure.evicts_anyway.get() && !is_large_part(&space, 8, keys)) {
            room = left.unwrap_or(0);
            ledger::cover(&space, Coverage::Partial);
        }
    }
}

/// The largest tenant that can evict, if it holds more than the keys outside all namespaces do; and those
/// that are about as large. Each comes with its share of keys to give up, and the largest last.
fn choose_largest() -> Vec<(Rc<Space>, u64)> {
    const BUSIEST: usize = 8;
    let mut spaces = table::select(|space| space.account.keys() > 0 && space.root.is_none());
    spaces.sort_by_cached_key(|space| std::cmp::Reverse(space.activity() - space.upkeep.sampled.get()));
    for space in spaces.iter().take(BUSIEST) {
        if space.upkeep.sampled.replace(space.activity()) != space.activity() {
            survey::sample(space, 128, Some(SLICE));
        }
    }
    let sum = |figure: fn(&Rc<Space>) -> u64| spaces.iter().map(figure).sum::<u64>();
    let outside = match server_keys() > sum(|space| space.account.keys()) {
        true => {
            let [data] = Ctx::background().info_numbers(c"memory", [c"used_memory_dataset"]);
            data.saturating_sub(sum(|space| space.account.memory()))
        }
        false => 0,
    };
    spaces.retain(|space| !space.shadow && space.account.memory() > outside);
    spaces.sort_by_cached_key(|space| std::cmp::Reverse(space.account.memory()));
    let mut able = spaces.into_iter().filter(|space| eviction::could_evict(space, 1)).peekable();
    let least = able.peek().map_or(0, |largest| largest.account.memory() / 32 * 31);
    let peers = able.take_while(|space| space.account.memory() >= least);
    let mut chosen: Vec<_> = peers.map(|space| (space.clone(), 1 + space.account.keys() / 32)).collect();
    chosen.reverse();
    chosen
}

fn evict_from_largest() -> bool {
    let largest = &PRESSURE.get().largest;
    let evict = |mut chosen: Vec<(Rc<Space>, u64)>| {
        while let Some((space, turns)) = chosen.pop() {
            if eviction::evict_one(&space, Cause::Policy(space.account.policy())) {
                chosen.extend((turns > 1).then(|| (space, turns - 1)));
                largest.replace(chosen);
                return true;
            }
        }
        false
    };
    evict(largest.take()) || evict(choose_largest())
}

fn read_settings() {
    let (pressure, ctx) = (PRESSURE.get(), Ctx::background());
    let [maxmemory] = ctx.info_numbers(c"memory", [c"maxmemory"]);
    pressure.limit.set(if ctx.state().contains(State::MAXMEMORY) { maxmemory } else { 0 });
    pressure.calm_below.set(0);
    pressure.has_given_up.set(false);
    pressure.is_configured.set(true);
}

pub(super) fn on_server_event(event: &Event) {
    let pressure = PRESSURE.get();
    match event {
        Event::Configured(b"maxmemory") | Event::LoadingEnded => {
            read_settings();
            // After an upgrade, the indexes may be what does not fit.
            if is_watching() && memory::counted() >= line() {
                pressure.largest.take();
                drop_indexes();
            }
        }
        Event::BeforeSleep if !pressure.is_configured.get() => read_settings(),
        Event::Tick => {
            if Ctx::background().state().contains(State::MAXMEMORY) != (pressure.limit.get() > 0) {
                read_settings();
            }
            if pressure.has_given_up.take() && server_evictions() > pressure.server_evictions.get() {
                pressure.evicts_anyway.set(true);
            }
            pressure.largest.take();
            // A connection that only now and then uses `NS.SHADOW` is production's in between.
            pressure.shadow_clients.borrow_mut().retain(|&id| hoard(id).is_some());
            pressure.last_shadow_client.set(0);
            pressure.restoring.run(restore_indexes);
        }
        _ => {}
    }
}
