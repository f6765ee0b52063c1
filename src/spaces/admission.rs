//! The verdict of a namespace's quotas on a write, and the booking of one that goes ahead.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::eviction::{self, Cause};
use super::settling::{self, EVICTION_SLICE};
use super::space::Space;
use super::table::shadow_roots;
use super::{foreign, pressure, survey};
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{self, Arg, KeyState};
use crate::usage::{Change, Measured, Moment, Need, Shortage, Touch};

const OVER_KEYS: Error =
    Error::fixed("OOM the tenant's key quota is used up; delete keys, or have MAXKEYS raised");
const OVER_MEMORY: Error =
    Error::fixed("OOM the tenant's memory quota has no room for this; delete data, or have MAXMEMORY raised");
const OVER_BUDGET: Error =
    Error::fixed("OOM shadow data has used up ns.shadow-maxmemory; run NS.LOADTEST PURGE, or raise it");

/// What the first write spends on a namespace whose memory is not known yet.
const FIRST_LOOK: Duration = Duration::from_millis(20);

impl Space {
    /// Makes room for the write if the namespace's policy allows that, or refuses it.
    #[inline(always)]
    pub fn admit(self: &Rc<Self>, need: Need, moment: Moment) -> Result<()> {
        if moment != Moment::Between {
            settling::book_growth();
        }
        if self.shadow {
            admit_test_data(need, moment)?;
        }
        let account = &self.account;
        match account.held_at_most() {
            _ if self.is_shadow_root() => Ok(()),
            Some(held) if account.shortage(need, held, moment).is_none() => Ok(()),
            _ => self.admit_near_quota(need, moment),
        }
    }

    /// The memory that it holds, with all writes so far measured.
    fn held_now(self: &Rc<Self>, moment: Moment) -> u64 {
        if self.account.measured.get() == Measured::No && self.limits().maxmemory > 0 && sees_all_keys(moment)
        {
            self.account.measured.set(Measured::Roughly);
            survey::sample(self, u64::MAX, Some(FIRST_LOOK));
        }
        self.account.measure_written(sees_all_keys(moment));
        self.account.held()
    }

    #[inline(never)]
    fn admit_near_quota(self: &Rc<Self>, need: Need, moment: Moment) -> Result<()> {
        let account = &self.account;
        let shortage = |moment| account.shortage(need, account.held(), moment);
        self.held_now(moment);
        if shortage(moment).is_none() {
            return Ok(());
        }
        let (limits, policy) = (self.limits(), account.policy());
        let could_fit = need.fits(0, limits.maxmemory, moment)
            && (limits.maxkeys == 0 || need.new_keys <= limits.maxkeys);
        let may_remove = could_fit && sees_all_keys(moment) && eviction::is_allowed();
        while may_remove && shortage(moment).is_some() && eviction::reap(self) {}
        let mut may_owe = false;
        if may_remove && moment == Moment::Between {
            let started = Instant::now();
            while !may_owe && shortage(moment).is_some() && eviction::evict_one(self, Cause::Policy(policy)) {
                may_owe = shortage(moment) == Some(Shortage::Memory)
                    && shortage(Moment::LetIn).is_none()
                    && started.elapsed() > EVICTION_SLICE;
            }
            host::memory::propagate();
        } else if could_fit && shortage(moment).is_some() {
            // No key goes in the middle of a command, or during a pause. It runs, and room is made after it.
            may_owe =
                shortage(Moment::LetIn).is_none() || (moment == Moment::Within && !account.is_far_over());
            may_owe &=
                if sees_all_keys(moment) { eviction::could_evict(self, policy) } else { self.may_evict() };
        }
        match shortage(moment) {
            None => Ok(()),
            Some(_) if may_owe => {
                settling::evict_later(self);
                Ok(())
            }
            Some(Shortage::Keys) => account.reject(OVER_KEYS),
            Some(Shortage::Memory) => account.reject(OVER_MEMORY),
        }
    }

    /// Books a write to one key, which is measured later, if at all. Takes the stored key with its
    /// bytes. `before` tells what the key holds, and must cause no keyspace event.
    #[inline(always)]
    pub fn touch(&self, db: i32, key: (Arg, &[u8]), touch: Touch, before: impl Fn() -> Option<KeyState>) {
        self.upkeep.writes.update(|writes| writes + 1);
        let mut is_gauged = self.account.touch(db, key, touch, &before);
        if let Some(root) = &self.root {
            is_gauged |= root.account.touch(db, key, touch, &before);
        }
        if self.shadow {
            foreign::note_own(db, key.1);
            if pressure::resume() {
                settling::want();
            }
        }
        // The arguments of a `SET` tell all.
        if is_gauged && touch.change != Change::Replaces {
            settling::watch(db, key.0, touch.added(false));
        }
    }
}

/// Within a command, a cluster node finds the keys of that command's slot alone.
fn sees_all_keys(moment: Moment) -> bool {
    moment == Moment::Between || !cluster::in_cluster()
}

#[inline(always)]
fn admit_test_data(need: Need, moment: Moment) -> Result<()> {
    let [unnamed, runs] = shadow_roots() else { return Ok(()) };
    let budget = unnamed.limits().maxmemory;
    match unnamed.account.held_at_most().zip(runs.account.held_at_most()) {
        Some((one, other)) if need.fits(one.saturating_add(other), budget, moment) => Ok(()),
        _ => admit_near_budget(need, budget, moment),
    }
}

#[inline(never)]
fn admit_near_budget(need: Need, budget: u64, moment: Moment) -> Result<()> {
    let fits = || need.fits(shadow_roots().iter().map(|root| root.held_now(moment)).sum(), budget, moment);
    let may_reap = || sees_all_keys(moment) && eviction::is_allowed();
    while !fits() {
        if !may_reap() || !shadow_roots().iter().any(|root| eviction::reap(root)) {
            return Err(OVER_BUDGET);
        }
    }
    Ok(())
}
