//! The logical names of one namespace's keys, by database.
//!
//! It is a hint: a key may have gone without an event, so whoever takes a name from it looks at the key.

use smallvec::SmallVec;

use super::names::Names;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// Every key is named.
    #[default]
    Whole,
    /// A scan has yet to find the older keys.
    Partial,
    /// Keys are counted and not named, to save memory.
    Counted,
}

#[derive(Clone)]
struct Table {
    db: i32,
    coverage: Coverage,
    names: Names,
    count: u64,
    /// A flush tells the keys that it must spare by these names, so they stay whole.
    pinned: bool,
}

/// New names on their way into an index. A large one is slow to reach, and far less so for several at once.
#[derive(Default)]
pub struct Arrivals {
    db: i32,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arrivals {
    const MOST: usize = 16;
    const MOST_BYTES: usize = 1024;

    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    #[inline]
    pub fn has_room(&self, db: i32) -> bool {
        self.ends.is_empty()
            || (db == self.db && self.ends.len() < Self::MOST && self.bytes.len() < Self::MOST_BYTES)
    }

    #[inline]
    pub fn push(&mut self, db: i32, name: &[u8]) {
        self.db = db;
        self.bytes.extend_from_slice(name);
        self.ends.push(self.bytes.len());
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}

#[derive(Clone, Default)]
pub struct Index {
    tables: SmallVec<[Table; 1]>,
    /// That of each table that is not pinned, or was not when this last changed.
    coverage: Coverage,
    keys: u64,
}

impl Index {
    #[inline]
    fn find(&self, db: i32) -> Option<&Table> {
        self.tables.iter().find(|table| table.db == db)
    }

    /// Changes a table, and keeps the total right.
    #[inline]
    fn edit<T>(&mut self, db: i32, change: impl FnOnce(&mut Table) -> T) -> T {
        let at = self.tables.iter().position(|table| table.db == db).unwrap_or_else(|| {
            let (coverage, names) = (self.coverage, Names::default());
            self.tables.push(Table { db, coverage, names, count: 0, pinned: false });
            self.tables.len() - 1
        });
        let table = &mut self.tables[at];
        self.keys -= table.count;
        let outcome = change(table);
        table.count = match table.coverage {
            Coverage::Whole => table.names.len(),
            _ => table.count.max(table.names.len()),
        };
        self.keys += table.count;
        outcome
    }

    #[inline(always)]
    pub fn keys(&self) -> u64 {
        self.keys
    }

    pub fn count(&self, db: i32) -> u64 {
        self.find(db).map_or(0, |table| table.count)
    }

    /// The databases in which it knows of keys, in order.
    pub fn databases(&self) -> Vec<i32> {
        let mut all: Vec<i32> =
            self.tables.iter().filter(|table| table.count > 0).map(|table| table.db).collect();
        all.sort_unstable();
        all
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    pub fn coverage_of(&self, db: i32) -> Coverage {
        self.find(db).map_or(self.coverage, |table| table.coverage)
    }

    /// The memory that dropping the names would free.
    pub fn bytes(&self) -> u64 {
        self.tables.iter().filter(|table| !table.pinned).map(|table| table.names.bytes()).sum()
    }

    pub fn contains(&self, db: i32, name: &[u8]) -> bool {
        self.find(db).is_some_and(|table| table.names.contains(name))
    }

    pub fn may_contain(&self, db: i32, name: &[u8]) -> bool {
        self.coverage_of(db) != Coverage::Whole || self.contains(db, name)
    }

    /// Each by its share of the keys.
    pub fn random_database(&self) -> Option<i32> {
        let mut nth = fastrand::u64(..self.keys.max(1));
        self.tables
            .iter()
            .find(|table| nth.checked_sub(table.count).map(|rest| nth = rest).is_none())
            .map(|table| table.db)
    }

    /// As [`Names::page`].
    pub fn page(&self, db: i32, cursor: u32, visit: impl FnMut(&[u8])) -> u32 {
        self.find(db).map_or(0, |table| table.names.page(cursor, visit))
    }

    /// A key was made. False if it was named already.
    #[inline]
    pub fn add(&mut self, db: i32, name: &[u8]) -> bool {
        self.edit(db, |table| {
            let is_new = table.coverage == Coverage::Counted || table.names.insert(name);
            table.count += u64::from(is_new);
            is_new
        })
    }

    /// Takes in keys that were made. Returns whether the last of them was named already.
    pub fn add_all(&mut self, arrivals: &mut Arrivals) -> bool {
        self.find(arrivals.db).inspect(|table| table.names.warm(arrivals.names()));
        let mut was_named = false;
        arrivals.names().for_each(|name| was_named = !self.add(arrivals.db, name));
        arrivals.bytes.clear();
        arrivals.bytes.shrink_to(Arrivals::MOST_BYTES);
        arrivals.ends.clear();
        was_named
    }

    #[inline]
    pub fn remove(&mut self, db: i32, name: &[u8]) {
        self.edit(db, |table| {
            table.names.remove(name);
            table.count = table.count.saturating_sub(1);
        });
    }

    /// A scan has met this key.
    pub fn found(&mut self, db: i32, name: &[u8]) {
        self.edit(db, |table| table.coverage == Coverage::Partial && table.names.insert(name));
    }

    /// Has no effect where the names tell the count.
    pub fn set_count(&mut self, db: i32, count: u64) {
        self.edit(db, |table| table.count = count);
    }

    /// `Whole` says that a scan has met every key. `Counted` frees the names.
    pub fn cover(&mut self, coverage: Coverage) {
        self.coverage = coverage;
        let unpinned = self.tables.iter().filter(|table| !table.pinned);
        for db in unpinned.map(|table| table.db).collect::<Vec<_>>() {
            self.edit(db, |table| {
                table.coverage = coverage;
                if coverage == Coverage::Counted {
                    table.names = Names::default();
                }
            });
        }
    }

    /// Empties a database, and pins it. Returns the names, if they were whole.
    pub fn take(&mut self, db: i32) -> Option<Names> {
        self.edit(db, |table| {
            table.pinned = true;
            let names = std::mem::take(&mut table.names);
            (std::mem::take(&mut table.coverage) == Coverage::Whole).then_some(names)
        })
    }

    pub fn unpin(&mut self, db: i32) {
        self.edit(db, |table| table.pinned = false);
    }

    /// Gives each database a new number, or with `None` empties it. Returns the names that went.
    pub fn renumber(&mut self, new_number: impl Fn(i32) -> Option<i32>) -> Vec<Names> {
        let mut gone = Vec::new();
        self.tables.retain(|table| {
            let number = new_number(table.db).map(|db| table.db = db);
            gone.extend(number.is_none().then(|| std::mem::take(&mut table.names)));
            number.is_some()
        });
        self.keys = self.tables.iter().map(|table| table.count).sum();
        gone
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_outlasts_the_names_and_a_flush_keeps_its_own() {
        let mut index = Index::default();
        assert!(index.add(0, b"a") && index.add(0, b"b") && !index.add(0, b"b") && index.add(1, b"a"));
        assert_eq!(index.take(1).map(|names| names.len()), Some(1));
        index.add(1, b"later");
        index.cover(Coverage::Counted);
        index.remove(0, b"a");
        assert_eq!((index.keys(), index.contains(0, b"b"), index.contains(1, b"later")), (2, false, true));

        index.cover(Coverage::Partial);
        index.found(0, b"b");
        index.found(1, b"flushed");
        index.cover(Coverage::Whole);
        assert_eq!((index.count(0), index.count(1), index.contains(0, b"b")), (1, 1, true));
    }
}
