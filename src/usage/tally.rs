//! One pass over an account's keys, which measures each.

use foldhash::HashMap;

use super::account::{Account, Measured};
use crate::host::{Arg, KeyState};

pub struct Tally {
    /// The gauge's number for this pass, and its quota then.
    survey: u32,
    quota: u64,
    changes: u64,
    counts: HashMap<i32, u64>,
    bytes: u64,
    /// A key could not be measured: the cluster is down, or this node is a replica.
    is_blind: bool,
}

impl Tally {
    pub fn begin(account: &Account) -> Self {
        let mut survey = 0;
        account.with_gauge(|gauge| survey = gauge.begin_survey());
        let (quota, changes) = (account.limits().maxmemory, account.changes.get());
        Self { survey, quota, changes, counts: HashMap::default(), bytes: 0, is_blind: false }
    }

    pub fn add(&mut self, account: &Account, db: i32, key: Arg, state: KeyState) {
        *self.counts.entry(db).or_default() += 1;
        match account.weigh(db, key, state) {
            Some(bytes) => self.bytes += bytes,
            None => self.is_blind = true,
        }
    }

    pub fn keys(&self) -> u64 {
        self.counts.values().sum()
    }

    /// A pass over many keys takes minutes. Without a gauge, those met so far stand for the rest, once they
    /// are more than the estimate rests on.
    pub fn publish_early(&self, account: &Account) {
        if account.gauge.borrow().is_none() && !self.is_blind && self.keys() > account.estimate.get().0 {
            account.estimate.set((self.keys(), self.bytes));
        }
    }

    /// Ends a pass that has met some of the keys. They may miss a large one that a whole pass has
    /// met, so they only ever raise the estimate.
    pub fn end_as_sample(self, account: &Account) {
        let (keys, bytes) = account.estimate.get();
        if self.bytes / self.keys().max(1) > bytes / keys.max(1) {
            account.estimate.set((self.keys(), self.bytes));
        }
    }

    /// Ends a pass that has met every key, and returns their memory.
    pub fn end(self, account: &Account) -> u64 {
        // Each key that came or went meanwhile may or may not have been met.
        let changes = account.changes.get() - self.changes;
        let mut index = account.index_mut();
        for db in index.databases().into_iter().chain(self.counts.keys().copied()) {
            let met = self.counts.get(&db).copied().unwrap_or(0);
            let count = index.count(db).clamp(met.saturating_sub(changes), met + changes);
            index.set_count(db, count);
        }
        if !self.is_blind {
            account.estimate.set((self.keys(), self.bytes));
            if self.quota == account.limits().maxmemory {
                account.with_gauge(|gauge| gauge.end_survey(self.survey));
                account.measured.set(Measured::Yes);
            }
        }
        self.bytes
    }
}
