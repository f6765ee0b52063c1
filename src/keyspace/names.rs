//! A set of names that takes a few bytes more than the names, and never stalls to grow.
//!
//! Names lie packed in buckets, and one bucket at a time is split or merged (linear hashing). Read
//! backwards, a name's hash is its place in an order that no split, merge or rebuild changes. A
//! cursor is a place in that order, so a walk meets every name that stays, exactly once.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::RandomState;
use once_cell::sync::Lazy;
use smallvec::SmallVec;

/// Names in a bucket, on average: above the first the set grows, and below the second it shrinks.
const MOST_LOAD: usize = 16;
const LEAST_LOAD: usize = 8;

/// Buckets in one allocation.
const SEGMENT: usize = 1024;

/// In place of a length: the real one follows in four bytes.
const LONG: u8 = u8::MAX;

/// One for all sets, so that a cursor outlives the set that gave it.
static HASHER: Lazy<RandomState> = Lazy::new(RandomState::default);

#[derive(Clone, Copy)]
struct Hash {
    bucket: u32,
    tag: u8,
}

impl Hash {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let hash = HASHER.hash_one(name);
        Self { bucket: hash as u32, tag: (hash >> 56) as u8 }
    }
}

/// Whether a walk that has got to `cursor` is past this name.
pub fn is_before(name: &[u8], cursor: u32) -> bool {
    Hash::of(name).bucket.reverse_bits() < cursor.reverse_bits()
}

/// Entries of a tag, a length and a name.
#[derive(Clone, Default)]
struct Bucket(Vec<u8>);

/// The allocator has four sizes for each doubling, so this much comes at no further cost.
#[inline]
fn allocated(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(16))
}

impl Bucket {
    /// Where each entry lies, and its name.
    #[inline]
    fn entries(&self) -> impl Iterator<Item = (Range<usize>, &[u8])> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (start, len) = match *self.0.get(at + 1)? {
                LONG => (at + 6, u32::from_le_bytes(*self.0[at + 2..].first_chunk()?) as usize),
                len => (at + 2, usize::from(len)),
            };
            let entry = at..start + len;
            at = entry.end;
            Some((entry, &self.0[start..at]))
        })
    }

    #[inline]
    fn find(&self, tag: u8, name: &[u8]) -> Option<Range<usize>> {
        self.entries().find(|(entry, held)| self.0[entry.start] == tag && *held == name).map(|found| found.0)
    }

    #[inline]
    fn make_room(&mut self, more: usize) {
        if self.0.len() + more > self.0.capacity() {
            self.0.reserve_exact(allocated(self.0.len() + more) - self.0.len());
        }
    }

    #[inline]
    fn push(&mut self, tag: u8, name: &[u8]) {
        if name.len() < usize::from(LONG) {
            self.make_room(2 + name.len());
            self.0.extend_from_slice(&[tag, name.len() as u8]);
        } else {
            self.make_room(6 + name.len());
            self.0.extend_from_slice(&[tag, LONG]);
            self.0.extend_from_slice(&(name.len() as u32).to_le_bytes());
        }
        self.0.extend_from_slice(name);
    }

    fn append(&mut self, entries: &[u8]) {
        self.make_room(entries.len());
        self.0.extend_from_slice(entries);
    }
}

#[derive(Clone, Default)]
pub struct Names {
    segments: Vec<Vec<Bucket>>,
    buckets: usize,
    len: usize,
    /// The sum of the buckets' capacities.
    packed: usize,
}

impl Names {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len as u64
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        (self.packed + self.buckets * size_of::<Bucket>()) as u64
    }

    /// The bucket for these bits, and the mask of the bits that its names share.
    #[inline]
    fn locate(&self, bits: u32) -> (usize, u32) {
        let wide = self.buckets.next_power_of_two() - 1;
        let is_split = bits as usize & wide | wide.div_ceil(2) < self.buckets;
        let mask = if is_split { wide } else { wide / 2 };
        (bits as usize & mask, mask as u32)
    }

    #[inline]
    fn bucket(&self, at: usize) -> Option<&Bucket> {
        self.segments.get(at / SEGMENT)?.get(at % SEGMENT)
    }

    #[inline]
    fn edit<T>(&mut self, at: usize, change: impl FnOnce(&mut Bucket) -> T) -> T {
        let bucket = &mut self.segments[at / SEGMENT][at % SEGMENT];
        self.packed -= bucket.0.capacity();
        let outcome = change(bucket);
        self.packed += bucket.0.capacity();
        outcome
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        let hash = Hash::of(name);
        self.bucket(self.locate(hash.bucket).0).is_some_and(|bucket| bucket.find(hash.tag, name).is_some())
    }

    /// True if it was not there.
    #[inline]
    pub fn insert(&mut self, name: &[u8]) -> bool {
        if self.len >= self.buckets * MOST_LOAD {
            self.split();
        }
        let hash = Hash::of(name);
        let is_new = self.edit(self.locate(hash.bucket).0, |bucket| {
            bucket.find(hash.tag, name).is_none().then(|| bucket.push(hash.tag, name)).is_some()
        });
        self.len += usize::from(is_new);
        is_new
    }

    /// Reads the buckets of these names side by side, so that the processor waits for memory once
    /// for all of them.
    pub fn warm<'n>(&self, names: impl Iterator<Item = &'n [u8]>) {
        let buckets: SmallVec<[&Bucket; 32]> =
            names.filter_map(|name| self.bucket(self.locate(Hash::of(name).bucket).0)).collect();
        let contents: SmallVec<[&[u8]; 32]> = buckets.iter().map(|bucket| &bucket.0[..]).collect();
        let lines = contents.iter().flat_map(|bytes| bytes.iter().step_by(64).take(16).chain(bytes.last()));
        std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
    }

    /// True if it was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let hash = Hash::of(name);
        let (at, _) = self.locate(hash.bucket);
        let Some(entry) = self.bucket(at).and_then(|bucket| bucket.find(hash.tag, name)) else {
            return false;
        };
        self.edit(at, |Bucket(bytes)| {
            bytes.drain(entry);
            // One name of slack, so that a bucket whose names come and go is left where it is.
            bytes.shrink_to(allocated(bytes.len() + name.len().min(64)));
        });
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        } else if self.buckets > 1 && self.len < self.buckets * LEAST_LOAD {
            self.merge();
        }
        true
    }

    /// The bucket that the last one was split from.
    fn parent(&self) -> usize {
        self.buckets - 1 - self.buckets.next_power_of_two() / 2
    }

    fn split(&mut self) {
        if self.buckets.is_multiple_of(SEGMENT) {
            self.segments.push(Vec::new());
        }
        self.segments[self.buckets / SEGMENT].push(Bucket::default());
        self.buckets += 1;
        if self.buckets == 1 {
            return;
        }
        let (parent, child) = (self.parent(), self.buckets - 1);
        let old = self.edit(parent, std::mem::take);
        let mut halves = [(); 2].map(|()| Vec::with_capacity(old.0.len()));
        for (entry, name) in old.entries() {
            let moves = Hash::of(name).bucket as usize & (child - parent) != 0;
            halves[usize::from(moves)].extend_from_slice(&old.0[entry]);
        }
        self.edit(parent, |bucket| bucket.append(&halves[0]));
        self.edit(child, |bucket| bucket.append(&halves[1]));
    }

    fn merge(&mut self) {
        let parent = self.parent();
        let Some(last) = self.pop_bucket() else { return };
        self.edit(parent, |bucket| bucket.append(&last.0));
    }

    fn pop_bucket(&mut self) -> Option<Bucket> {
        let bucket = self.segments.last_mut()?.pop()?;
        self.segments.pop_if(|segment| segment.is_empty());
        self.buckets -= 1;
        self.packed -= bucket.0.capacity();
        Some(bucket)
    }

    /// Visits a few names from `cursor` on, and returns the next cursor. A walk starts and ends at 0.
    pub fn page(&self, cursor: u32, mut visit: impl FnMut(&[u8])) -> u32 {
        let (at, mask) = self.locate(cursor);
        for (_, name) in self.bucket(at).into_iter().flat_map(Bucket::entries) {
            // After a merge, the cursor may stand in the middle of a bucket.
            if cursor & !mask == 0 || !is_before(name, cursor) {
                visit(name);
            }
        }
        (cursor | !mask).reverse_bits().wrapping_add(1).reverse_bits()
    }
}

/// A set that is given up a few names at a time, so that neither using nor freeing it stalls.
pub struct Drain(Names);

impl From<Names> for Drain {
    fn from(names: Names) -> Self {
        Self(names)
    }
}

impl Drain {
    /// False if there were none left.
    pub fn take_some(&mut self, visit: impl FnMut(&[u8])) -> bool {
        self.0.pop_bucket().map(|bucket| bucket.entries().map(|(_, name)| name).for_each(visit)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn name(random: &mut fastrand::Rng) -> Vec<u8> {
        let number = random.usize(..40_000);
        number.to_string().repeat(if number.is_multiple_of(97) { number % 131 } else { 1 }).into()
    }

    #[test]
    fn it_is_a_set_while_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut names, mut model) = (Names::default(), BTreeSet::new());
        for inserts_in_ten in [9, 1, 6, 0] {
            for _ in 0..60_000 {
                let name = name(&mut random);
                assert_eq!(names.contains(&name), model.contains(&name));
                if random.u8(..10) < inserts_in_ten {
                    assert_eq!(names.insert(&name), model.insert(name));
                } else {
                    assert_eq!(names.remove(&name), model.remove(&name));
                }
            }
            assert_eq!(names.len(), model.len() as u64);
            let (mut drain, mut all) = (Drain::from(names.clone()), BTreeSet::new());
            while drain.take_some(|name| assert!(all.insert(name.to_vec()))) {}
            assert_eq!(all, model);
        }
        model.iter().for_each(|name| assert!(names.remove(name)));
        assert_eq!(names.bytes(), 0);
    }

    #[test]
    fn a_walk_meets_each_name_that_stays_once_whatever_else_happens() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20 {
            let staying: BTreeSet<Vec<u8>> =
                (0..random.usize(..300)).map(|n| format!("s{n}").into()).collect();
            let (mut names, mut others, mut met, mut cursor) = (Names::default(), Vec::new(), Vec::new(), 0);
            loop {
                match random.u8(..20) {
                    0 => names = Names::default(),
                    1 => others.drain(..).for_each(|name: Vec<u8>| _ = names.remove(&name)),
                    2..6 => {
                        others.extend((0..200).map(|_| name(&mut random)).filter(|name| names.insert(name)))
                    }
                    _ => {}
                }
                staying.iter().for_each(|name| _ = names.insert(name));
                cursor = names.page(cursor, |name| met.extend(staying.get(name)));
                if cursor == 0 {
                    break;
                }
            }
            met.sort();
            assert!(met.into_iter().eq(&staying));
        }
    }

    #[test]
    fn a_name_takes_at_most_eight_bytes_more() {
        for (count, len) in [(1000, 8), (50_000, 16), (70_000, 40)] {
            let mut names = Names::default();
            (0..count).for_each(|n| _ = names.insert(format!("{n:0len$}").as_bytes()));
            assert!(names.bytes() <= count * (len as u64 + 8), "{} for {count} of {len}", names.bytes());
        }
    }
}
