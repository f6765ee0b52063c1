//! Keys that a job has met, for the length of that job: a scan may bring one twice.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use crate::tasks;

/// Holds a hash of each name. A tree, because a table of millions would stall the server to grow.
#[derive(Default)]
pub struct Seen {
    hashers: [RandomState; 2],
    keys: BTreeSet<[u64; 2]>,
}

impl Seen {
    fn fingerprint(&self, db: i32, key: &[u8]) -> [u64; 2] {
        [self.hashers[0].hash_one((db, key)), self.hashers[1].hash_one((key, db))]
    }

    /// True the first time.
    pub fn insert(&mut self, db: i32, key: &[u8]) -> bool {
        self.keys.insert(self.fingerprint(db, key))
    }

    /// Frees the set a slice at a time.
    pub async fn release(self) {
        let mut keys = self.keys.into_iter();
        while keys.nth(4096).is_some() {
            tasks::breathe().await;
        }
    }
}
