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
    pub new_keys: u64,
}

/// When a write is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// No command is running, so keys may be evicted.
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
    pub fn fits(self, held: u64, quota: u64, moment: Moment) -> bool {
        let after = held.saturating_add(self.bytes);
        match moment {
            _ if quota == 0 || !(self.grows || self.may_grow) => true,
            Moment::LetIn => after <= quota + (quota / 6).max(LEAST_LEEWAY),
            // The last write to be let in may overshoot a little.
            _ if self.grows => held < quota && after <= quota + quota / 16,
            // Such as the `XREADGROUP` that drains a full queue.
            _ => after <= quota + quota / 8,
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
        for moment in [Moment::Between, Moment::Within, Moment::LetIn] {
            assert!(Need::default().fits(9 * QUOTA, QUOTA, moment));
            assert!(stores.fits(QUOTA - 1, QUOTA, moment) && unknown.fits(QUOTA, QUOTA, moment));
            assert_eq!(stores.fits(QUOTA, QUOTA, moment), moment == Moment::LetIn);
            for need in [stores, unknown] {
                assert!(!Need { bytes: QUOTA / 5, ..need }.fits(QUOTA - 1, QUOTA, moment));
            }
        }
    }
}
