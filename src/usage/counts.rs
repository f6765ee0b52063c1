//! Numbers of keys, by database.

use smallvec::SmallVec;

#[derive(Clone, Default)]
pub struct Counts {
    /// Holds no zeroes.
    each: SmallVec<[(i32, u64); 1]>,
    total: u64,
}

impl Counts {
    #[inline]
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn of(&self, db: i32) -> u64 {
        self.each.iter().find(|&&(own, _)| own == db).map_or(0, |&(_, count)| count)
    }

    #[inline]
    pub fn add(&mut self, db: i32, change: i64) {
        let at = self.each.iter().position(|&(own, _)| own == db);
        let old = at.map_or(0, |at| self.each[at].1);
        let new = old.saturating_add_signed(change);
        self.total = self.total - old + new;
        match (at, new) {
            (Some(at), 0) => _ = self.each.swap_remove(at),
            (Some(at), _) => self.each[at].1 = new,
            (None, 0) => {}
            (None, _) => self.each.push((db, new)),
        }
    }

    /// Gives each database a new number, or with `None` drops it.
    pub fn renumber(&mut self, new_number: impl Fn(i32) -> Option<i32>) {
        *self = self
            .each
            .iter()
            .filter_map(|&(db, count)| Some((new_number(db)?, count)))
            .collect::<Vec<_>>()
            .into();
    }

    pub fn sorted(&self) -> Vec<(i32, u64)> {
        let mut counts = self.each.to_vec();
        counts.sort_unstable();
        counts
    }
}

impl From<Vec<(i32, u64)>> for Counts {
    fn from(counts: Vec<(i32, u64)>) -> Self {
        Self { total: counts.iter().map(|&(_, count)| count).sum(), each: counts.into() }
    }
}
