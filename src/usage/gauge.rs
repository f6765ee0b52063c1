//! An estimate of an account's memory that overwrites cannot move, from a sample of fixed size.
//!
//! Each key's hash gives it a *bar* between zero and a *threshold*. A key is in the sample if it
//! is larger than its bar, and there stands for its size or the threshold, whichever is more
//! (threshold sampling). So large keys count exactly, small ones in proportion, and the sum depends
//! only on the sizes that keys have now. With the threshold at a 4096th of the quota, the standard
//! error at the quota is under 1.6%. Only writes that could matter to the sample are measured.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::measure::Size;
use super::touch::{Change, Touch};
use crate::host::{Arg, KeyState, Str};

/// The size of the sample at a quota, and where there is none and the figure is only for show.
const SAMPLE: u64 = 4096;
const SAMPLE_WITHOUT_QUOTA: u64 = 1024;

/// Keys that may wait to be measured together.
const MOST_DIRTY: usize = 128;

/// A database and the hash of a name.
pub type KeyId = (i32, u64);

struct Sampled {
    size: Size,
    weight: u64,
    /// Of the last write that had it measured.
    likeness: Option<(u64, u64)>,
    /// The last survey that it was known to exist in.
    survey: u32,
}

#[derive(Default)]
pub struct Gauge {
    hasher: RandomState,
    random: fastrand::Rng,
    quota: u64,
    threshold: u64,
    sample: HashMap<KeyId, Sampled>,
    total: u64,
    survey: u32,
    /// Written and not measured yet, and a bound on what they have added.
    dirty: HashMap<KeyId, Str>,
    unsettled: u64,
}

fn bar(threshold: u64, (_, hash): KeyId) -> u64 {
    ((u128::from(threshold) * u128::from(hash)) >> 64) as u64
}

impl Gauge {
    #[inline]
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Whether the total is large enough to be a good estimate by itself, not just beside the quota.
    pub fn is_fine(&self) -> bool {
        self.total >= self.threshold * self.sample_size() / 16
    }

    /// A bound on the total once the keys that wait are measured; `None` if it is time for that.
    #[inline(always)]
    pub fn at_most(&self) -> Option<u64> {
        (self.dirty.len() < MOST_DIRTY).then(|| self.total.saturating_add(self.unsettled))
    }

    #[inline]
    pub fn id(&self, db: i32, key: &[u8]) -> KeyId {
        (db, self.hasher.hash_one(key))
    }

    /// Has the key measured later, if the write could change its part in the sample.
    #[inline(always)]
    pub fn touch(
        &mut self,
        db: i32,
        (key, name): (Arg, &[u8]),
        touch: Touch,
        before: impl FnOnce() -> Option<KeyState>,
    ) {
        let (id, name_len) = (self.id(db, name), name.len() as u64);
        let mut leap = 0;
        if let Some(sampled) = self.sample.get_mut(&id) {
            let likeness = touch.likeness(before);
            sampled.size.written = sampled.size.written.saturating_add(touch.payload);
            // What looks like an overwrite may put large elements in the place of small ones.
            let is_trusted = touch.change == Change::Replaces || sampled.size.written <= sampled.weight / 8;
            if std::mem::replace(&mut sampled.likeness, likeness) == likeness
                && likeness.is_some()
                && is_trusted
            {
                return;
            }
            // One element can make a table double, or a packed list give way to a table.
            leap = if touch.builds_on_key() { (3 * sampled.size.bytes).min(64 * self.threshold) } else { 0 };
        } else if !touch.could_pass(bar(self.threshold, id), name_len, &mut self.random, before) {
            return;
        }
        let added = if touch.change == Change::Unknown { u64::MAX } else { touch.at_most(name_len) };
        self.mark_dirty(id, key, added, leap);
    }

    #[inline(never)]
    fn mark_dirty(&mut self, id: KeyId, key: Arg, mut added: u64, leap: u64) {
        self.dirty.entry(id).or_insert_with(|| {
            added = added.max(self.threshold).max(leap);
            key.hold()
        });
        self.unsettled = self.unsettled.saturating_add(added);
    }

    pub fn take_written(&mut self) -> HashMap<KeyId, Str> {
        self.unsettled = 0;
        std::mem::take(&mut self.dirty)
    }

    pub fn put_back(&mut self, id: KeyId, key: Str) {
        self.dirty.insert(id, key);
    }

    pub fn last_size(&self, id: KeyId) -> Option<Size> {
        self.sample.get(&id).map(|key| key.size)
    }

    #[inline]
    pub fn forget(&mut self, id: KeyId) {
        self.total -= self.sample.remove(&id).map_or(0, |old| old.weight);
    }

    pub fn record(&mut self, id: KeyId, size: Size) {
        if size.bytes <= bar(self.threshold, id) {
            return self.forget(id);
        }
        let weight = size.bytes.max(self.threshold);
        self.total += weight;
        let likeness = self.sample.get(&id).and_then(|old| old.likeness);
        let old = self.sample.insert(id, Sampled { size, weight, likeness, survey: self.survey });
        self.total -= old.map_or(0, |old| old.weight);
        if self.sample.len() as u64 > 2 * self.sample_size() {
            self.rescale(self.quota);
        }
    }

    fn sample_size(&self) -> u64 {
        if self.quota == 0 { SAMPLE_WITHOUT_QUOTA } else { SAMPLE }
    }

    /// Fits the threshold to the quota, or to the total if that is more. A lower threshold takes
    /// a survey to fill the sample.
    pub fn rescale(&mut self, quota: u64) {
        self.quota = quota;
        let threshold = quota.max(self.total) / self.sample_size();
        self.threshold = threshold;
        self.retain(|id, key| {
            key.weight = key.weight.max(threshold);
            key.size.bytes > bar(threshold, id)
        });
    }

    pub fn begin_survey(&mut self) -> u32 {
        self.survey += 1;
        self.rescale(self.quota);
        self.survey
    }

    /// Drops the keys that went without an event.
    pub fn end_survey(&mut self, survey: u32) {
        self.retain(|_, key| key.survey >= survey);
    }

    pub fn renumber(&mut self, new_number: impl Fn(i32) -> Option<i32>) {
        fn renumbered<T>(keys: &mut HashMap<KeyId, T>, new_number: &impl Fn(i32) -> Option<i32>) {
            *keys =
                keys.drain().filter_map(|((db, hash), key)| Some(((new_number(db)?, hash), key))).collect();
        }
        renumbered(&mut self.sample, &new_number);
        renumbered(&mut self.dirty, &new_number);
        self.retain(|_, _| true);
    }

    fn retain(&mut self, mut keep: impl FnMut(KeyId, &mut Sampled) -> bool) {
        self.sample.retain(|&id, key| keep(id, key));
        self.total = self.sample.values().map(|key| key.weight).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_the_sizes_that_keys_have_now() {
        let mut random = fastrand::Rng::with_seed(3);
        let ids: Vec<KeyId> = (0..200_000).map(|_| (0, random.u64(..))).collect();
        let mut sample = Gauge { quota: 1, ..Gauge::default() };
        for _ in 0..3 {
            let sizes: Vec<u64> = ids.iter().map(|_| 50 + (1 << random.u32(..14))).collect();
            ids.iter().zip(&sizes).for_each(|(&id, &bytes)| sample.record(id, Size::exactly(bytes)));
            let error = sample.total() as f64 / sizes.iter().sum::<u64>() as f64 - 1.0;
            assert!(error.abs() < 0.05, "{error}");
            assert!(sample.sample.len() as u64 <= 2 * SAMPLE);
        }
        ids.iter().for_each(|&id| sample.forget(id));
        assert_eq!(sample.total(), 0);
    }
}
