//! One namespace's figures and limits.

use std::cell::{Cell, Ref, RefCell, RefMut};

use super::gauge::Gauge;
use super::limits::{Limits, Policy};
use super::measure::Size;
use super::need::{Need, Shortage, When};
use super::rate::Bucket;
use super::touch::Touch;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Global, KeyState};
use crate::keyspace::{Arrivals, Coverage, Index};

const OVER_RATE: Error =
    Error::fixed("ERR rate limit exceeded for this tenant; slow down, or have MAXRATE raised");

static SERVER_POLICY: Global<Cell<Policy>> = Global::new();

/// Notes `maxmemory-policy`.
pub fn read_server_policy() {
    let info =
        Ctx::background().call(c"INFO", &[b"memory"]).map(|reply| reply.get().text()).unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:")).unwrap_or_default();
    SERVER_POLICY.get().set(Policy::parse(name.as_bytes()).unwrap_or(Policy::NoEviction));
}

/// Whether the gauge knows the keys that did not pass it: those that were loaded, or came before a quota.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Measured {
    #[default]
    Yes,
    No,
    /// The estimate stands in until a survey is done.
    Roughly,
}

#[derive(Default)]
pub struct Account {
    index: RefCell<Index>,
    arrivals: RefCell<Arrivals>,
    /// The last key to arrive took a name that the index had.
    has_replaced: Cell<bool>,
    pub commands: Cell<u64>,
    pub rejected: Cell<u64>,
    pub evicted: Cell<u64>,
    pub expired: Cell<u64>,
    /// Test data that went to make room for production.
    pub dropped: Cell<u64>,
    /// Keys that have come or gone.
    pub changes: Cell<u64>,
    /// The memory of the scripts that it has loaded.
    pub scripts: Cell<u64>,
    pub measured: Cell<Measured>,
    /// The length of the namespace's prefix.
    prefix: usize,
    limits: Cell<Limits>,
    bucket: Cell<Bucket>,
    /// Kept where there is a quota, and for test data.
    pub(super) gauge: RefCell<Option<Box<Gauge>>>,
    /// The number of some of its keys and their memory, from the last survey or sample.
    pub(super) estimate: Cell<(u64, u64)>,
}

impl Account {
    pub fn new(prefix: usize) -> Self {
        Self { prefix, ..Self::default() }
    }

    #[inline(always)]
    pub fn limits(&self) -> Limits {
        self.limits.get()
    }

    /// The policy that applies: never `Server`.
    pub fn policy(&self) -> Policy {
        Some(self.limits().policy)
            .filter(|&own| own != Policy::Server)
            .unwrap_or_else(|| SERVER_POLICY.get().get())
    }

    pub fn set_limits(&self, limits: Limits, always_gauged: bool) {
        let old = self.limits.replace(limits);
        let mut bucket = self.bucket.get();
        bucket.set_rate(limits.maxrate);
        self.bucket.set(bucket);
        let mut gauge = self.gauge.borrow_mut();
        if limits.maxmemory == 0 && !always_gauged {
            *gauge = None;
            self.measured.set(Measured::Yes);
        } else if gauge.is_none() || old.maxmemory != limits.maxmemory {
            gauge.get_or_insert_default().rescale(limits.maxmemory);
            drop(gauge);
            self.remeasure();
        }
    }

    /// Its keys may have changed unseen.
    pub fn remeasure(&self) {
        let is_empty = self.keys() == 0 && self.coverage() == Coverage::Whole;
        if self.gauge.borrow().is_some() && !is_empty {
            self.measured.set(Measured::No);
        }
    }

    #[inline]
    fn take_arrivals(&self) {
        if self.arrivals.borrow().len() > 0 {
            self.has_replaced.set(self.index.borrow_mut().add_all(&mut self.arrivals.borrow_mut()));
        }
    }

    #[inline]
    pub fn index(&self) -> Ref<'_, Index> {
        self.take_arrivals();
        self.index.borrow()
    }

    #[inline]
    pub fn index_mut(&self) -> RefMut<'_, Index> {
        self.take_arrivals();
        self.index.borrow_mut()
    }

    /// Whether it would hold more than `limit` keys with `more` of them.
    #[inline(always)]
    fn would_pass(&self, limit: u64, more: u64) -> bool {
        let at_most = || self.index.borrow().keys() + self.arrivals.borrow().len();
        limit > 0 && at_most() + more > limit && self.keys() + more > limit
    }

    #[inline(always)]
    pub fn keys(&self) -> u64 {
        self.index().keys()
    }

    pub fn coverage(&self) -> Coverage {
        self.index().coverage()
    }

    fn estimated(&self) -> u64 {
        let (keys, bytes) = self.estimate.get();
        (u128::from(bytes) * u128::from(self.keys()) / u128::from(keys.max(1))) as u64
    }

    pub fn is_unsurveyed(&self) -> bool {
        self.estimate.get().0 == 0 && self.keys() > 0
    }

    /// An estimate: current from a sixteenth of the quota up, and otherwise by the last survey.
    pub fn memory(&self) -> u64 {
        let is_gauged = |gauge: &Gauge| gauge.is_fine() || self.estimate.get().0 == 0;
        match self.gauge.borrow().as_deref() {
            Some(gauge) if is_gauged(gauge) => self.held(),
            _ => self.estimated() + self.scripts.get(),
        }
    }

    /// The memory that counts against the quota, but for writes that wait to be measured.
    pub fn held(&self) -> u64 {
        let gauged = self.gauge.borrow().as_ref().map_or(0, |gauge| gauge.total());
        let least = if self.measured.get() == Measured::Yes { 0 } else { self.estimated() };
        gauged.max(least) + self.scripts.get()
    }

    /// A bound on that once they are measured. `None` while there is none, or they are too many.
    #[inline(always)]
    pub fn held_at_most(&self) -> Option<u64> {
        let gauged = self.gauge.borrow().as_ref().map_or(Some(0), |gauge| gauge.at_most())?;
        (self.measured.get() == Measured::Yes).then(|| gauged.saturating_add(self.scripts.get()))
    }

    /// Counts a command, unless it is over the rate.
    #[inline(always)]
    pub fn spend_command(&self) -> Result<()> {
        let mut bucket = self.bucket.get();
        let granted = bucket.take(host::now_us);
        self.bucket.set(bucket);
        if !granted {
            return self.reject(OVER_RATE);
        }
        self.commands.update(|count| count + 1);
        Ok(())
    }

    #[cold]
    pub fn reject(&self, error: Error) -> Result<()> {
        self.rejected.update(|count| count + 1);
        Err(error)
    }

    /// What stands in the way of a write, if it holds that much memory.
    #[inline(always)]
    pub fn shortage(&self, need: Need, held: u64, when: When) -> Option<Shortage> {
        let Limits { maxmemory, maxkeys, .. } = self.limits.get();
        if need.new_keys > 0 && self.would_pass(maxkeys, need.new_keys) {
            return Some(Shortage::Keys);
        }
        (!need.fits(held, maxmemory, when)).then_some(Shortage::Memory)
    }

    /// Whether it makes no difference to the verdict if all of this is new, or replaces what is there.
    #[inline(always)]
    pub fn is_far_from_limits(&self, bytes: u64, keys: u64) -> bool {
        let Limits { maxmemory, maxkeys, .. } = self.limits.get();
        !self.would_pass(maxkeys, keys)
            && (maxmemory == 0
                || self.held_at_most().is_some_and(|held| held.saturating_add(bytes) < maxmemory))
    }

    /// Whether it holds more than single writes can bring it to.
    pub fn is_far_over(&self) -> bool {
        let Limits { maxmemory, maxkeys, .. } = self.limits.get();
        self.would_pass(maxkeys, 0) || (maxmemory > 0 && self.held() > maxmemory + maxmemory / 16)
    }

    /// Takes the key with its bytes. `before` tells what the key held, and must cause no keyspace event.
    #[inline(always)]
    pub fn touch(&self, db: i32, key: (Arg, &[u8]), touch: Touch, before: impl FnOnce() -> Option<KeyState>) {
        if let Some(gauge) = &mut *self.gauge.borrow_mut() {
            gauge.touch(db, key, touch, before);
        }
    }

    /// Measures the keys written so far. Within a command, a cluster node finds the keys of that
    /// command's slot alone, so a missing one is then left for later.
    pub fn measure_written(&self, sees_all_keys: bool) {
        let Some(written) = self.gauge.borrow_mut().as_mut().map(|gauge| gauge.take_written()) else {
            return;
        };
        for (id, key) in written {
            match Ctx::on_database(id.0).and_then(|ctx| ctx.peek(key.arg())) {
                Some(state) => _ = self.weigh(id.0, key.arg(), state),
                None if sees_all_keys => self.with_gauge(|gauge| gauge.forget(id)),
                None => self.with_gauge(|gauge| gauge.put_back(id, key)),
            }
        }
    }

    /// Measures a key for the gauge. `None` if this cluster node may not look at it.
    pub fn weigh(&self, db: i32, key: Arg, state: KeyState) -> Option<u64> {
        let known = self.gauge.borrow().as_ref().and_then(|gauge| gauge.last_size(gauge.id(db, key.bytes())));
        let size = Size::of(Ctx::on_database(db)?, key, state, self.prefix, known)?;
        self.with_gauge(|gauge| gauge.record(gauge.id(db, key.bytes()), size));
        Some(size.bytes)
    }

    #[inline]
    pub(super) fn with_gauge(&self, change: impl FnOnce(&mut Gauge)) {
        self.gauge.borrow_mut().as_deref_mut().map(change);
    }

    /// Takes a stored name.
    #[inline]
    pub fn add_key(&self, db: i32, key: &[u8]) {
        self.changes.update(|changes| changes + 1);
        if !self.arrivals.borrow().has_room(db) {
            self.take_arrivals();
        }
        self.arrivals.borrow_mut().push(db, &key[self.prefix..]);
    }

    /// Whether the key that was added last took a name that the index had.
    pub fn has_replaced(&self) -> bool {
        self.take_arrivals();
        self.has_replaced.take()
    }

    #[inline]
    pub fn remove_key(&self, db: i32, key: &[u8]) {
        self.changes.update(|changes| changes + 1);
        self.index_mut().remove(db, &key[self.prefix..]);
        self.with_gauge(|gauge| {
            gauge.forget(gauge.id(db, key));
            if self.keys() == 0 {
                gauge.rescale(self.limits.get().maxmemory);
            }
        });
    }

    /// Gives the gauge's databases new numbers, or with `None` empties them.
    pub fn renumber_gauge(&self, new_number: impl Fn(i32) -> Option<i32>) {
        self.with_gauge(|gauge| {
            gauge.renumber(&new_number);
            if gauge.total() == 0 {
                gauge.rescale(self.limits.get().maxmemory);
            }
        });
    }
}
