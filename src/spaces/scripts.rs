//! The scripts that a namespace has put in the server's cache, which count as its memory.
//!
//! No event says when one leaves the cache, so the server is asked now and then.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::space::Space;
use super::upkeep::Script;
use crate::host::Ctx;

/// The server's entry for a script, and ours.
const OVERHEAD: u64 = 320;

/// A script that was booked in a transaction or a pause may not have been loaded yet.
const GRACE: Duration = Duration::from_secs(2);

impl Space {
    /// What loading this script would add; 0 if the namespace has loaded it before.
    #[inline]
    pub fn cost_of_script(&self, source: &[u8]) -> u64 {
        let scripts = self.upkeep.scripts.borrow();
        let is_known = scripts.contains_key(&scripts.hasher().hash_one(source));
        if is_known { 0 } else { OVERHEAD + source.len() as u64 + source.len() as u64 / 8 }
    }

    pub fn book_script(&self, source: &[u8], bytes: u64, loads_next: bool) {
        let loaded_by = Instant::now() + if loads_next { Duration::ZERO } else { GRACE };
        let script = Script { digest: sha1_smol::Sha1::from(source).digest(), bytes, loaded_by };
        self.upkeep.has_new_script.set(true);
        let mut scripts = self.upkeep.scripts.borrow_mut();
        let id = scripts.hasher().hash_one(source);
        scripts.insert(id, script);
        self.for_each_account(|account| account.scripts.update(|sum| sum + bytes));
    }

    /// Before keys go or a write is refused: the last script may have failed to compile, or have pushed
    /// older ones out of the server's cache. Not between the booking of a script and its load.
    pub(super) fn confirm_scripts(&self) {
        if self.account.scripts.get() > self.limits().maxmemory / 32 && self.upkeep.has_new_script.take() {
            let mut scripts = self.upkeep.scripts.borrow_mut();
            if let Some((&newest, _)) = scripts.back() {
                scripts.to_front(&newest);
            }
            drop(scripts);
            self.forget_lost_scripts();
        }
    }

    /// For each tick.
    pub(super) fn check_scripts(&self) {
        // Only one that is near its quota is asked about often.
        let gap = if self.account.is_far_from_limits(self.limits().maxmemory / 2, 0) {
            5 * GRACE
        } else {
            GRACE / 4
        };
        if self.account.scripts.get() > 0
            && self.upkeep.scripts_checked.get().is_none_or(|at| at.elapsed() >= gap)
        {
            self.forget_lost_scripts();
        }
    }

    /// Asks after the scripts that it has not asked after for longest, and goes on while some have gone.
    fn forget_lost_scripts(&self) {
        const AT_ONCE: usize = 16;
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(1) {
            let mut has_lost = false;
            let count = self.upkeep.scripts.borrow().len();
            for _ in 0..count.min(AT_ONCE) {
                let Some((id, script)) = self.upkeep.scripts.borrow_mut().pop_front() else { return };
                let reply =
                    Ctx::background().call(c"SCRIPT", &[b"EXISTS", script.digest.to_string().as_bytes()]);
                let is_gone =
                    reply.is_ok_and(|reply| reply.get().item(0).and_then(|flag| flag.integer()) == Some(0));
                if is_gone && script.loaded_by <= started {
                    self.for_each_account(|account| account.scripts.update(|sum| sum - script.bytes));
                    has_lost = true;
                } else {
                    self.upkeep.scripts.borrow_mut().insert(id, script);
                }
            }
            if !has_lost {
                self.upkeep.scripts_checked.set(Some(started));
                break;
            }
        }
    }
}
