//! One namespace's figures, and the verdict on its next command.

use std::cell::{Cell, RefCell};

use super::counts::Counts;
use super::gauge::Gauge;
use super::rate::Bucket;
use super::touch::Touch;
use super::{Limits, ledger, survey};
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, KeyState};
use crate::keyspace::Seen;
use crate::namespace::Prefix;

const OVER_RATE: Error =
    Error::fixed("ERR rate limit exceeded for this tenant; slow down, or have MAXRATE raised");
const OVER_KEYS: Error =
    Error::fixed("OOM the tenant's key quota is used up; delete keys, or have MAXKEYS raised");
const OVER_MEMORY: Error =
    Error::fixed("OOM the tenant's memory quota has no room for this; delete data, or have MAXMEMORY raised");

/// What a write, or a whole transaction, would add.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// It is of a kind that can take memory, even if `bytes` is 0.
    pub grows: bool,
    pub bytes: u64,
    pub new_keys: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Trust {
    #[default]
    Exact,
    Doubted,
    /// Doubted before the running survey began, and not since.
    Recounting,
}

/// A count from scratch, which stays right while keys come and go.
#[derive(Default)]
pub(super) struct Census {
    pub seen: Seen,
    pub counts: Counts,
}

impl Census {
    pub fn note(&mut self, db: i32, key: &[u8], exists: bool) {
        let changed = if exists { self.seen.insert(db, key) } else { self.seen.remove(db, key) };
        self.counts.add(db, i64::from(changed) * if exists { 1 } else { -1 });
    }
}

#[derive(Default)]
pub struct Account {
    pub prefix: Prefix,
    pub commands: Cell<u64>,
    pub rejected: Cell<u64>,
    limits: Cell<Limits>,
    bucket: Cell<Bucket>,
    pub(super) counts: RefCell<Counts>,
    pub(super) trust: Cell<Trust>,
    pub(super) census: RefCell<Option<Box<Census>>>,
    /// Kept where there is a quota, and for the shadow as a whole.
    pub(super) gauge: RefCell<Option<Box<Gauge>>>,
    /// The gauge has missed writes, so a survey is due.
    pub(super) unmeasured: Cell<bool>,
    /// Memory by the last survey, and by the running one so far if it covers this account.
    pub(super) surveyed: Cell<u64>,
    pub(super) tally: Cell<Option<u64>>,
}

impl Account {
    pub(super) fn new(prefix: Prefix) -> Self {
        Self { prefix, ..Self::default() }
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.limits.get()
    }

    pub(super) fn set_limits(&self, limits: Limits, always_gauged: bool) {
        let old = self.limits.replace(limits);
        let mut bucket = self.bucket.get();
        bucket.set_rate(limits.maxrate);
        self.bucket.set(bucket);
        let mut gauge = self.gauge.borrow_mut();
        if limits.maxmemory == 0 && !always_gauged {
            *gauge = None;
        } else if gauge.is_none() || old.maxmemory != limits.maxmemory {
            gauge.get_or_insert_default().rescale(limits.maxmemory);
            drop(gauge);
            self.remeasure();
        }
    }

    #[inline(always)]
    pub fn keys(&self) -> u64 {
        self.counts.borrow().total()
    }

    /// The number of keys in each database that has any, if it is known to be right.
    pub fn exact_counts(&self) -> Option<Vec<(i32, u64)>> {
        ledger::check_for_drift();
        (self.trust.get() == Trust::Exact).then(|| self.counts.borrow().sorted())
    }

    /// An estimate: current from a sixteenth of the quota up, and otherwise as old as the last survey.
    pub fn memory(&self) -> u64 {
        match &*self.gauge.borrow() {
            _ if self.keys() == 0 => 0,
            Some(gauge) if gauge.is_fine() || self.surveyed.get() == 0 => gauge.total(),
            _ => self.surveyed.get(),
        }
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

    #[inline(always)]
    pub fn admit(&self, need: Need) -> Result<()> {
        let maxkeys = self.limits.get().maxkeys;
        if maxkeys > 0 && need.new_keys > 0 && self.keys() + need.new_keys > maxkeys {
            return self.reject(OVER_KEYS);
        }
        if need.grows && !self.has_room(need.bytes) { self.reject(OVER_MEMORY) } else { Ok(()) }
    }

    /// The last write to be let in may overshoot the quota, by this much at most.
    fn ceiling(&self) -> u64 {
        let quota = self.limits.get().maxmemory;
        quota + quota / 16
    }

    #[inline(always)]
    pub fn has_room(&self, bytes: u64) -> bool {
        let quota = self.limits.get().maxmemory;
        quota == 0 || (self.gauged() < quota && self.gauged() + bytes <= self.ceiling())
    }

    #[inline]
    fn gauged(&self) -> u64 {
        self.gauge.borrow().as_ref().map_or(0, |gauge| gauge.total())
    }

    /// Whether it makes no difference to the verdict if all of this is new, or replaces what is there.
    #[inline(always)]
    pub fn is_far_from_limits(&self, bytes: u64, keys: u64) -> bool {
        let Limits { maxmemory, maxkeys, .. } = self.limits.get();
        // Below a sixteenth of the quota, the size of a write never decides.
        (maxkeys == 0 || self.keys() + keys <= maxkeys) && (maxmemory == 0 || bytes <= maxmemory / 16)
    }

    /// Whether it is further over a limit than single writes can bring it.
    pub fn is_far_over(&self) -> bool {
        let Limits { maxmemory, maxkeys, .. } = self.limits.get();
        (maxkeys > 0 && self.keys() > maxkeys) || (maxmemory > 0 && self.gauged() > self.ceiling())
    }

    /// Takes the key with its bytes. `before` tells what the key held, and must cause no keyspace event.
    #[inline(always)]
    pub fn touch(&self, db: i32, key: (Arg, &[u8]), touch: Touch, before: impl FnOnce() -> Option<KeyState>) {
        if let Some(gauge) = &mut *self.gauge.borrow_mut() {
            gauge.touch(db, key, touch, before);
        }
    }

    /// Measures the keys written so far, if adding `bytes` might otherwise pass the quota unseen.
    /// In a cluster, not from within a command: the server then finds keys of that slot alone.
    #[inline(always)]
    pub fn settle_before(&self, bytes: u64) {
        let quota = self.limits.get().maxmemory;
        let ceiling = if quota == 0 { u64::MAX } else { quota.saturating_sub(bytes) };
        if self.gauge.borrow().as_ref().is_some_and(|gauge| gauge.must_settle(ceiling)) {
            self.settle();
        }
    }

    pub fn settle(&self) {
        let Some(dirty) = self.gauge.borrow_mut().as_mut().map(|gauge| gauge.take_dirty()) else { return };
        for (id, key) in dirty {
            // A queue's key is mostly gone by now, which a look tells in a tenth of the time.
            let size = Ctx::on_database(id.0)
                .and_then(|ctx| ctx.peek(key.arg()).map_or(Some(0), |_| survey::measure(ctx, key.arg())));
            if let (Some(size), Some(gauge)) = (size, &mut *self.gauge.borrow_mut()) {
                gauge.record(id, size);
            }
        }
    }

    /// A key of this account came or went.
    #[inline]
    pub(super) fn count(&self, db: i32, key: &[u8], exists: bool) {
        self.counts.borrow_mut().add(db, if exists { 1 } else { -1 });
        if let Some(census) = &mut *self.census.borrow_mut() {
            census.note(db, key, exists);
        }
        if let (false, Some(gauge)) = (exists, &mut *self.gauge.borrow_mut()) {
            gauge.record(gauge.id(db, key), 0);
            if self.keys() == 0 {
                gauge.rescale(self.limits.get().maxmemory);
            }
        }
    }

    pub(super) fn renumber(&self, new_number: impl Fn(i32) -> Option<i32>) {
        self.counts.borrow_mut().renumber(&new_number);
        if let Some(gauge) = &mut *self.gauge.borrow_mut() {
            gauge.renumber(&new_number);
            if gauge.total() == 0 {
                gauge.rescale(self.limits.get().maxmemory);
            }
        }
    }

    pub(super) fn remeasure(&self) {
        if self.gauge.borrow().is_some() {
            self.unmeasured.set(true);
            survey::hurry();
        }
    }

    pub(super) fn awaits_survey(&self) -> bool {
        self.trust.get() != Trust::Exact || self.unmeasured.get()
    }
}
