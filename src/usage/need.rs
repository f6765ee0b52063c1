//! What a write needs, and whether that fits a quota.

/// A script or transaction that was let in may pass a small quota by this much.
const LEAST_LEEWAY: u64 = 1 << 20;

/// What a write, or a whole transaction, would add.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// It is of a kind that stores data, even if `bytes` is 0.
    pub grows: bool,
    /// It is of no such kind, and yet not known to leave things no larger.
    pub may_grow: bool,
    pub bytes: u64,
    /// What a transaction's deletes give back.
    pub frees: u64,
    pub new_keys: u64,
}

/// When a write is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// No command is running.
    Between,
    /// In a relay, or at a script's first write.
    Within,
    /// In a script or transaction that has been let in.
    LetIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Keys,
    Memory,
}

impl Need {
    /// Whether it may run where `held` bytes of `quota` are in use.
    #[inline(always)]
    pub fn fits(self, held: u64, quota: u64, when: When) -> bool {
        let held = held.saturating_sub(self.frees);
        let after = held.saturating_add(self.bytes);
        match when {
            _ if quota == 0 || !(self.grows || self.may_grow) => true,
            When::LetIn => after <= quota + (quota / 8).max(LEAST_LEEWAY),
            // The last write to be let in may overshoot a little.
            _ if self.grows => held < quota && after <= quota + quota / 16,
            // Such as the `XREADGROUP` that drains a full queue.
            _ => after <= quota + quota / 16,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_that_free_pass_a_quota_by_a_quarter() {
        const QUOTA: u64 = 100 << 20;
        let (stores, unknown) =
            (Need { grows: true, ..Need::default() }, Need { may_grow: true, ..Need::default() });
        for when in [When::Between, When::Within, When::LetIn] {
            assert!(Need::default().fits(9 * QUOTA, QUOTA, when));
            assert!(stores.fits(QUOTA - 1, QUOTA, when) && unknown.fits(QUOTA, QUOTA, when));
            assert_eq!(stores.fits(QUOTA, QUOTA, when), when == When::LetIn);
            for need in [stores, unknown] {
                assert!(!Need { bytes: QUOTA / 5, ..need }.fits(QUOTA - 1, QUOTA, when));
            }
        }
    }
}
