//! The tenant names that keys outside all known namespaces start with, so that a new namespace
//! knows without a scan that it is empty.
//!
//! A Bloom filter: its size is fixed whatever the keys are, and it errs only towards a scan.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

/// 128 KB, which keeps 100,000 names apart with one needless scan in fifty.
const WORDS: usize = 1 << 14;

#[derive(Default)]
pub struct Segments {
    hasher: RandomState,
    /// Empty until the first name.
    words: Vec<u64>,
}

impl Segments {
    #[inline]
    fn bits(&self, in_shadow: bool, name: &[u8]) -> (usize, u64) {
        let hash = self.hasher.hash_one((in_shadow, name));
        ((hash >> 32) as usize % WORDS, (0..4).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63)))
    }

    #[inline]
    pub fn note(&mut self, in_shadow: bool, name: &[u8]) {
        let (at, bits) = self.bits(in_shadow, name);
        self.words.resize(WORDS, 0);
        self.words[at] |= bits;
    }

    pub fn may_hold(&self, in_shadow: bool, name: &[u8]) -> bool {
        let (at, bits) = self.bits(in_shadow, name);
        self.words.get(at).is_some_and(|word| word & bits == bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_misses_no_name_and_invents_few() {
        let mut segments = Segments::default();
        let names = || (0..100_000).map(|n| n.to_string());
        names().for_each(|name| segments.note(false, name.as_bytes()));
        assert!(names().all(|name| segments.may_hold(false, name.as_bytes())));
        assert!(names().filter(|name| segments.may_hold(true, name.as_bytes())).count() < 2500);
    }
}
