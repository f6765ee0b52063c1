//! Taking keys from one namespace: those whose time is up, and those that a policy gives up first.
//!
//! Like the server, it looks at a few keys for each that it evicts, and keeps the best in a pool. It
//! takes them in turn and not at random, so none escapes its look for long.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::foreign::is_foreign;
use super::space::Space;
use super::upkeep::{Candidate, Search};
use super::{table, walk};
use crate::cluster;
use crate::host::{self, Arg, Ctx, State, Str};
use crate::usage::Policy;

const SAMPLES: u64 = 2;
const POOL: usize = 16;

/// The longest that a search goes on: for one key to evict, and for expired keys.
const EVICTION_EFFORT: Duration = Duration::from_millis(20);
const REAPING_EFFORT: Duration = Duration::from_millis(1);

/// Once in this time, a search that stands between a write and its refusal may take `THOROUGH_EFFORT`.
const THOROUGH_GAP: Duration = Duration::from_secs(2);
const THOROUGH_EFFORT: Duration = Duration::from_millis(10);

/// A search in vain is followed by a rest of this many times its length.
const REST: u32 = 30;

/// Whether keys may be removed now. A replica leaves that to its primary.
pub(super) fn is_allowed() -> bool {
    !host::is_paused() && !Ctx::background().state().intersects(State::REPLICA | State::LOADING)
}

/// Why keys go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Policy(Policy),
    /// Production needs the room.
    TestData,
}

/// The higher, the sooner it goes; `None` if it is to stay. The outer `None` is a missing key.
#[inline]
fn score(space: &Space, db: i32, key: Arg, cause: Cause) -> Option<Option<i64>> {
    let ctx = Ctx::on_database(db)?;
    if cluster::is_arriving(key.bytes()) || (space.shadow && is_foreign(db, key.bytes(), ctx.peek(key)?)) {
        return Some(None);
    }
    let (disuse, deadline) = ctx.disuse(key)?;
    Some(match cause {
        Cause::Policy(Policy::Server | Policy::NoEviction) => None,
        Cause::Policy(Policy::AllkeysRandom) => Some(0),
        Cause::Policy(Policy::VolatileRandom) => deadline.map(|_| 0),
        Cause::Policy(Policy::VolatileTtl) => deadline.map(|deadline| -deadline),
        Cause::Policy(Policy::VolatileLru | Policy::VolatileLfu | Policy::VolatileLrm) => {
            deadline.map(|_| disuse)
        }
        Cause::Policy(Policy::AllkeysLru | Policy::AllkeysLfu | Policy::AllkeysLrm) | Cause::TestData => {
            Some(disuse)
        }
    })
}

impl Search {
    /// The next few keys, from a database chosen by its share of them; and how many names it looked at.
    fn next_page(&mut self, space: &Space) -> Option<(i32, Vec<Str>, u64)> {
        let db = space.account.index().random_database()?;
        let at = self.cursors.iter().position(|&(own, _)| own == db).unwrap_or_else(|| {
            self.cursors.push((db, 0));
            self.cursors.len() - 1
        });
        let mut keys = Vec::with_capacity(32);
        let (next, _) = walk::page(space, db, self.cursors[at].1, b"*", &mut keys).ok()?;
        self.cursors[at].1 = next;
        // So that a search ends even if the count is wrong.
        let met = keys.len() as u64 + u64::from(next == 0);
        Some((db, keys, met))
    }

    fn offer(&mut self, candidate: Candidate) {
        let at = self.pool.partition_point(|other| other.score <= candidate.score);
        if self.pool.len() < POOL {
            // A search may come round to the same key.
            if self.pool.iter().any(|other| other.hash == candidate.hash) {
                return;
            }
            self.pool.insert(at, candidate);
        } else if at > 0 {
            self.pool[..at].rotate_left(1);
            self.pool[at - 1] = candidate;
        }
    }

    /// Looks at keys until the pool has `wanted`. False if there are not so many to be found, or keys have expired instead.
    fn fill(&mut self, space: &Space, cause: Cause, wanted: usize, may_expire: bool) -> bool {
        let writes = space.upkeep.writes.get();
        let is_resting = |(until, then): (Instant, Option<u64>)| {
            Instant::now() < until && then.is_none_or(|then| then == writes)
        };
        if self.no_eviction_until.is_some_and(is_resting) {
            return self.pool.len() >= wanted;
        }
        let (keys, mut met, mut started) = (space.account.keys(), 0, None);
        while self.pool.len() < wanted || self.credit < SAMPLES {
            let Some((db, page, count)) = self.next_page(space) else { break };
            for key in page {
                match score(space, db, key.arg(), cause) {
                    Some(Some(score)) => {
                        let hash = self.hasher.hash_one((db, key.bytes()));
                        self.offer(Candidate { score, db, key, hash })
                    }
                    None if may_expire => walk::bury(db, key.arg()),
                    _ => {}
                }
            }
            (met, self.credit) = (met + count, (self.credit + count).min(32));
            if space.account.keys() < keys {
                return false;
            }
            if self.pool.len() < wanted {
                let spent = started.get_or_insert_with(Instant::now).elapsed();
                let passes = if self.cursors.len() > 1 { 4 } else { 1 };
                if met > passes * (keys + 1) || spent > EVICTION_EFFORT {
                    let ends_with_write = (spent < REAPING_EFFORT).then_some(writes);
                    self.no_eviction_until = Some((Instant::now() + spent * REST, ends_with_write));
                    break;
                }
            }
        }
        self.pool.len() >= wanted
    }

    fn evict_one(&mut self, space: &Space, cause: Cause) -> bool {
        let keys = space.account.keys();
        while self.fill(space, cause, 1, true)
            && let Some(Candidate { score: then, db, key, .. }) = self.pool.pop()
        {
            // It may have been used, or have lost its TTL, since it came into the pool. The clock
            // of idle times jitters by a second.
            let is_still_due = score(space, db, key.arg(), cause).flatten().is_some_and(|now| match then {
                1.. => now >= then - 1000,
                _ => now >= then,
            });
            if is_still_due && Ctx::on_database(db).is_some_and(|ctx| ctx.evict(key.arg())) {
                self.credit = self.credit.saturating_sub(SAMPLES);
                for owner in table::route(key.bytes()).spaces() {
                    let counter = if cause == Cause::TestData {
                        &owner.account.dropped
                    } else {
                        &owner.account.evicted
                    };
                    counter.update(|count| count + 1);
                }
                return true;
            }
        }
        space.account.keys() < keys
    }

    fn reap(&mut self, space: &Space) -> bool {
        let started = Instant::now();
        if self.no_reaping_until.is_some_and(|until| started < until) {
            return false;
        }
        let is_thorough =
            !space.may_evict() && self.no_thorough_reaping_until.is_none_or(|until| started >= until);
        let (keys, mut met) = (space.account.keys(), 0);
        while met <= keys * self.cursors.len() as u64
            && started.elapsed() < if is_thorough { THOROUGH_EFFORT } else { REAPING_EFFORT }
            && let Some((db, page, count)) = self.next_page(space)
        {
            page.iter().for_each(|key| _ = walk::check(db, key.arg()));
            met += count;
            if space.account.keys() < keys {
                host::memory::propagate();
                return true;
            }
        }
        // A cache is always at its quota, and its search for keys to evict expires them too.
        let rest = if space.may_evict() { 10 * REST } else { REST };
        self.no_reaping_until = Some(Instant::now() + started.elapsed().min(REAPING_EFFORT) * rest);
        if is_thorough && started.elapsed() > REAPING_EFFORT {
            self.no_thorough_reaping_until = Some(started + THOROUGH_GAP);
        }
        false
    }
}

fn with_search<T>(space: &Space, work: impl FnOnce(&mut Search) -> T) -> T {
    let mut search = space.upkeep.search.take().unwrap_or_default();
    let outcome = work(&mut search);
    space.upkeep.search.set(Some(search));
    outcome
}

/// False if it freed nothing. Only between commands, and while removals are allowed.
pub(super) fn evict_one(space: &Space, cause: Cause) -> bool {
    cause != Cause::Policy(Policy::NoEviction) && with_search(space, |search| search.evict_one(space, cause))
}

/// Whether its policy would give up that many keys, or at least a pool's worth. Removes none.
pub(super) fn could_evict(space: &Space, keys: u64) -> bool {
    let (cause, wanted) = (Cause::Policy(space.account.policy()), keys.min(POOL as u64) as usize);
    match space.account.policy() {
        Policy::NoEviction => false,
        Policy::AllkeysLru | Policy::AllkeysLfu | Policy::AllkeysLrm | Policy::AllkeysRandom
            if !space.shadow =>
        {
            space.account.keys() > 0
        }
        _ => with_search(space, |search| {
            let stays = |candidate: &Candidate| {
                score(space, candidate.db, candidate.key.arg(), cause).flatten().is_none()
            };
            while let Some(at) = search.pool.iter().rev().take(wanted).position(stays) {
                search.pool.remove(search.pool.len() - 1 - at);
            }
            search.fill(space, cause, wanted, false)
        }),
    }
}

/// Has some keys expire whose time is up; false if it found none. On a large server, that may be long
/// before the server gets to them.
pub(super) fn reap(space: &Space) -> bool {
    with_search(space, |search| search.reap(space))
}
