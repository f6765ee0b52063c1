//! Numbers of keys, by database.

use smallvec::SmallVec;

/// Holds no zeroes.
#[derive(Clone, Default)]
pub struct Counts(SmallVec<[(i32, u64); 1]>);

impl Counts {
    #[inline]
    pub fn total(&self) -> u64 {
        self.0.iter().map(|&(_, count)| count).sum()
    }

    pub fn of(&self, db: i32) -> u64 {
        self.0.iter().find(|&&(own, _)| own == db).map_or(0, |&(_, count)| count)
    }

    #[inline]
    pub fn add(&mut self, db: i32, change: i64) {
        match self.0.iter().position(|&(own, _)| own == db) {
            Some(at) => {
                self.0[at].1 = self.0[at].1.saturating_add_signed(change);
                if self.0[at].1 == 0 {
                    self.0.swap_remove(at);
                }
            }
            None if change > 0 => self.0.push((db, change as u64)),
            None => {}
        }
    }

    /// Gives each database a new number, or with `None` drops it.
    pub fn renumber(&mut self, new_number: impl Fn(i32) -> Option<i32>) {
        self.0.retain(|(db, _)| new_number(*db).map(|new| *db = new).is_some());
    }

    pub fn sorted(&self) -> Vec<(i32, u64)> {
        let mut counts = self.0.to_vec();
        counts.sort_unstable();
        counts
    }
}

impl From<Vec<(i32, u64)>> for Counts {
    fn from(counts: Vec<(i32, u64)>) -> Self {
        Self(counts.into())
    }
}
