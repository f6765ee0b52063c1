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

/// A script that was booked may not have been loaded yet.
const GRACE: Duration = Duration::from_secs(2);

impl Space {
    /// What loading this script would add; 0 if the namespace has loaded it before.
    #[inline]
    pub fn cost_of_script(&self, source: &[u8]) -> u64 {
        let scripts = self.upkeep.scripts.borrow();
        let is_known = scripts.contains_key(&scripts.hasher().hash_one(source));
        if is_known { 0 } else { OVERHEAD + source.len() as u64 + source.len() as u64 / 8 }
    }

    pub fn book_script(&self, source: &[u8], bytes: u64) {
        let script = Script { digest: sha1_smol::Sha1::from(source).digest(), bytes, booked: Instant::now() };
        let mut scripts = self.upkeep.scripts.borrow_mut();
        let id = scripts.hasher().hash_one(source);
        scripts.insert(id, script);
        self.for_each_account(|account| account.scripts.update(|sum| sum + bytes));
    }

    /// Asks after the scripts that it has not asked after for longest, and goes on while some have gone.
    pub(super) fn forget_lost_scripts(&self) {
        const AT_ONCE: usize = 16;
        // Only one that is near its quota is asked about often.
        let gap = if self.account.is_far_from_limits(self.limits().maxmemory / 2, 0) {
            5 * GRACE
        } else {
            GRACE / 4
        };
        if self.account.scripts.get() == 0
            || self.upkeep.scripts_checked.get().is_some_and(|at| at.elapsed() < gap)
        {
            return;
        }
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
                if is_gone && script.booked.elapsed() > GRACE {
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
