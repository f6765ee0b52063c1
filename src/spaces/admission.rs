//! The verdict of a namespace's quotas on a write, and the booking of one that goes ahead.

use std::rc::Rc;
use std::time::Duration;

use super::space::Space;
use super::table::shadow_roots;
use super::{eviction, foreign, settling, survey};
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{Arg, KeyState};
use crate::usage::{Change, Limits, Measured, Need, Shortage, Touch, When};

const OVER_KEYS: Error =
    Error::fixed("OOM the tenant's key quota is used up; delete keys, or have MAXKEYS raised");
const OVER_MEMORY: Error =
    Error::fixed("OOM the tenant's memory quota has no room for this; delete data, or have MAXMEMORY raised");
const OVER_RUN_BUDGET: Error =
    Error::fixed("OOM the run has used up its MAXMEMORY; run NS.LOADTEST PURGE RUN, or start one with more");
const OVER_BUDGET: Error =
    Error::fixed("OOM shadow data has used up ns.shadow-maxmemory; run NS.LOADTEST PURGE, or raise it");

/// What the first write spends on a namespace whose memory is not known yet.
const FIRST_LOOK: Duration = Duration::from_millis(20);

impl Space {
    /// Refuses a write that does not fit, unless the namespace's policy can make room. That happens when the
    /// command is over: no key goes in the middle of a script, or for a write that the server then rejects.
    #[inline(always)]
    pub fn admit(self: &Rc<Self>, need: Need, when: When) -> Result<()> {
        if when != When::Between {
            settling::book_growth();
        }
        if self.shadow {
            admit_test_data(need, when)?;
            if let Some(run) = self.root.as_ref().filter(|outer| outer.run.is_some()) {
                run.admit_own(need, when)?;
            }
        }
        self.admit_own(need, when)
    }

    #[inline(always)]
    fn admit_own(self: &Rc<Self>, need: Need, when: When) -> Result<()> {
        let account = &self.account;
        match account.held_at_most() {
            _ if self.is_shadow_root() => Ok(()),
            Some(held) if account.shortage(need, held, when).is_none() => Ok(()),
            _ => self.admit_near_quota(need, when),
        }
    }

    /// For a command that is about to write from within a cluster's relay, which sees one slot alone.
    pub fn measure_written(self: &Rc<Self>) {
        let is_near = |space: &&Rc<Self>| !space.account.is_far_from_limits(0, 0);
        [self]
            .into_iter()
            .chain(self.outer())
            .filter(is_near)
            .for_each(|space| _ = space.held_now(When::Between));
    }

    /// The memory that it holds, with all writes so far measured.
    fn held_now(self: &Rc<Self>, when: When) -> u64 {
        if self.account.measured.get() == Measured::No && self.limits().maxmemory > 0 && sees_all_keys(when) {
            self.account.measured.set(Measured::Roughly);
            survey::sample(self, u64::MAX, Some(FIRST_LOOK));
        }
        self.account.measure_written(sees_all_keys(when));
        self.account.held()
    }

    #[inline(never)]
    fn admit_near_quota(self: &Rc<Self>, need: Need, when: When) -> Result<()> {
        let account = &self.account;
        let shortage = |when| account.shortage(need, account.held(), when);
        self.held_now(when);
        self.confirm_scripts();
        if shortage(when).is_none() {
            return Ok(());
        }
        let Limits { maxmemory, maxkeys, .. } = self.limits();
        let could_fit = need.fits(0, maxmemory, when) && (maxkeys == 0 || need.new_keys <= maxkeys);
        if could_fit && sees_all_keys(when) && eviction::is_allowed() {
            while shortage(when).is_some() && eviction::reap(self) {}
        }
        let Some(shortage) = shortage(when) else { return Ok(()) };
        let excess =
            if maxkeys == 0 { 1 } else { (account.keys() + need.new_keys).saturating_sub(maxkeys).max(1) };
        let can_make_room = could_fit
            && (when != When::LetIn || need.fits(account.held(), maxmemory, when))
            && self.may_evict()
            && (!sees_all_keys(when) || eviction::could_evict(self, excess));
        if can_make_room {
            settling::evict_later(self);
            return Ok(());
        }
        account.reject(match shortage {
            Shortage::Keys => OVER_KEYS,
            _ if self.run.as_ref().is_some_and(|run| run.terms.maxmemory == Some(maxmemory)) => {
                OVER_RUN_BUDGET
            }
            _ => OVER_MEMORY,
        })
    }

    /// Books a write to one key, which is measured later, if at all. Takes the stored key with its
    /// bytes. `before` tells what the key holds, and must cause no keyspace event.
    #[inline(always)]
    pub fn touch(&self, db: i32, key: (Arg, &[u8]), touch: Touch, before: impl Fn() -> Option<KeyState>) {
        self.upkeep.writes.update(|writes| writes + 1);
        self.for_each_account(
            #[inline(always)]
            |account| account.touch(db, key, touch, &before),
        );
        if self.shadow {
            foreign::note_own(db, key.1);
        }
    }

    /// Such a write is about to run, and may take more than its arguments tell. Those of a `SET` tell all.
    #[inline(always)]
    pub fn watch(&self, db: i32, key: Arg, touch: Touch) {
        if touch.change != Change::Replaces && self.counts_memory() {
            settling::watch(db, key, touch.expected(key.bytes().len() as u64));
        }
    }
}

/// Within a command, a cluster node finds the keys of that command's slot alone.
fn sees_all_keys(when: When) -> bool {
    when == When::Between || !cluster::in_cluster()
}

#[inline(always)]
fn admit_test_data(need: Need, when: When) -> Result<()> {
    let [unnamed, runs] = shadow_roots() else { return Ok(()) };
    let budget = unnamed.limits().maxmemory;
    match unnamed.account.held_at_most().zip(runs.account.held_at_most()) {
        Some((one, other)) if need.fits(one.saturating_add(other), budget, when) => Ok(()),
        _ => admit_near_budget(need, budget, when),
    }
}

#[inline(never)]
fn admit_near_budget(need: Need, budget: u64, when: When) -> Result<()> {
    let fits = || need.fits(shadow_roots().iter().map(|root| root.held_now(when)).sum(), budget, when);
    let may_reap = || sees_all_keys(when) && eviction::is_allowed();
    while !fits() {
        if !may_reap() || !shadow_roots().iter().any(|root| eviction::reap(root)) {
            return Err(OVER_BUDGET);
        }
    }
    Ok(())
}
