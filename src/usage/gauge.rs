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

use crate::host::{Arg, Str};

const SAMPLE: u64 = 4096;

/// Keys that may wait to be measured together.
const MOST_DIRTY: usize = 128;

/// A database and the hash of a name.
pub type KeyId = (i32, u64);

/// What a key held before a write.
#[derive(Clone, Copy)]
pub enum Held {
    /// Nothing, or nothing that stays.
    Nothing,
    Bytes(u64),
    Elements(u64),
    /// No telling what it holds now.
    Unknown,
}

/// One write to one key.
#[derive(Clone, Copy)]
pub struct Touch {
    pub held: Held,
    /// What it brings, and a bound on that with the server's overhead.
    pub payload: u64,
    pub at_most: u64,
}

impl Touch {
    pub const UNKNOWN: Self = Self { held: Held::Unknown, payload: 0, at_most: 0 };

    /// Equal for writes of about one size to a key of one length. Then the last was an overwrite,
    /// and this one is taken to be one too. If it is not, the length will tell at the next.
    #[inline]
    fn likeness(self) -> Option<(u64, u64)> {
        let len = match self.held {
            Held::Unknown => return None,
            Held::Nothing => u64::MAX,
            Held::Bytes(len) | Held::Elements(len) => len,
        };
        let ignored_bits = self.payload.checked_ilog2()?.saturating_sub(4);
        Some((len, self.payload >> ignored_bits << ignored_bits))
    }
}

struct Sampled {
    size: u64,
    weight: u64,
    /// Of the last write that had it measured.
    likeness: Option<(u64, u64)>,
    /// The last survey that it was known to exist in.
    survey: u32,
}

#[derive(Default)]
pub struct Gauge {
    hasher: RandomState,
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
        self.total >= self.threshold * SAMPLE / 16
    }

    /// Whether the keys that wait have to be measured before `ceiling` can be ruled out.
    #[inline]
    pub fn must_settle(&self, ceiling: u64) -> bool {
        !self.dirty.is_empty()
            && (self.dirty.len() >= MOST_DIRTY || self.total.saturating_add(self.unsettled) >= ceiling)
    }

    #[inline]
    pub fn id(&self, db: i32, key: &[u8]) -> KeyId {
        (db, self.hasher.hash_one(key))
    }

    /// Has the key measured later, if the write could change its part in the sample.
    #[inline]
    pub fn touch(&mut self, db: i32, key: Arg, touch: Touch) {
        let id = self.id(db, key.bytes());
        let mut size = None;
        if let Some(sampled) = self.sample.get_mut(&id) {
            let likeness = touch.likeness();
            if std::mem::replace(&mut sampled.likeness, likeness) == likeness && likeness.is_some() {
                return;
            }
            size = Some(sampled.size);
        }
        if size.is_none() && !could_pass(bar(self.threshold, id), touch) {
            return;
        }
        // One element can make a table double, or a compact encoding give way to a table.
        let leap = size
            .filter(|_| !matches!(touch.held, Held::Nothing))
            .map_or(0, |size| (3 * size).min(64 * self.threshold));
        let mut added = if matches!(touch.held, Held::Unknown) { u64::MAX } else { touch.at_most };
        self.dirty.entry(id).or_insert_with(|| {
            added = added.max(self.threshold).max(leap);
            key.hold()
        });
        self.unsettled = self.unsettled.saturating_add(added);
    }

    pub fn take_dirty(&mut self) -> HashMap<KeyId, Str> {
        self.unsettled = 0;
        std::mem::take(&mut self.dirty)
    }

    /// Takes a key's size; 0 if it is gone.
    pub fn record(&mut self, id: KeyId, size: u64) {
        let old = if size > bar(self.threshold, id) {
            let weight = size.max(self.threshold);
            self.total += weight;
            let likeness = self.sample.get(&id).and_then(|old| old.likeness);
            self.sample.insert(id, Sampled { size, weight, likeness, survey: self.survey })
        } else {
            self.sample.remove(&id)
        };
        self.total -= old.map_or(0, |old| old.weight);
        if self.sample.len() as u64 > 2 * SAMPLE {
            self.rescale(0);
        }
    }

    /// Fits the threshold to the quota, or to the total if that is more. A lower threshold takes
    /// a survey to fill the sample.
    pub fn rescale(&mut self, quota: u64) {
        let threshold = quota.max(self.total) / SAMPLE;
        self.threshold = threshold;
        self.retain(|id, key| {
            key.weight = key.weight.max(threshold);
            key.size > bar(threshold, id)
        });
    }

    pub fn begin_survey(&mut self, quota: u64) {
        self.survey = self.survey.wrapping_add(1);
        self.rescale(quota);
    }

    /// Drops the keys that went without an event.
    pub fn end_survey(&mut self) {
        let survey = self.survey;
        self.retain(|_, key| key.survey == survey);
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

/// Whether a key that was below its bar should be looked at.
#[inline]
fn could_pass(bar: u64, Touch { held, payload, at_most }: Touch) -> bool {
    match held {
        Held::Unknown => true,
        Held::Nothing => at_most > bar,
        // A string that grows in place takes up to twice its length.
        Held::Bytes(len) => 2 * len + at_most > bar,
        // Its size is unknown. It is looked at about each time that it could have grown by a 32nd
        // if its elements are like this one, and by a quarter of its bar if they are not.
        Held::Elements(len) => {
            (len + 1).saturating_mul(at_most) > bar && fastrand::u64(..=len) < 32
                || fastrand::u64(..=bar) < 4 * payload
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_the_sizes_that_keys_have_now() {
        let mut random = fastrand::Rng::with_seed(3);
        let ids: Vec<KeyId> = (0..200_000).map(|_| (0, random.u64(..))).collect();
        let mut sample = Gauge::default();
        for _ in 0..3 {
            let sizes: Vec<u64> = ids.iter().map(|_| 50 + (1 << random.u32(..14))).collect();
            ids.iter().zip(&sizes).for_each(|(&id, &size)| sample.record(id, size));
            let error = sample.total() as f64 / sizes.iter().sum::<u64>() as f64 - 1.0;
            assert!(error.abs() < 0.05, "{error}");
            assert!(sample.sample.len() as u64 <= 2 * SAMPLE);
        }
        ids.iter().for_each(|&id| sample.record(id, 0));
        assert_eq!(sample.total(), 0);
    }
}
