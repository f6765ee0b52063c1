//! Token buckets that hold one second of their rate: one of commands, and one of time.

const SECOND_NS: i64 = 1_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    /// The time that one token takes to come; 0 for no limit.
    token_ns: i64,
    /// The tokens that came up to this time have been spent.
    spent_until_ns: i64,
}

impl Bucket {
    pub fn set_rate(&mut self, rate: u64) {
        self.token_ns = (SECOND_NS as u64).checked_div(rate).unwrap_or(0) as i64;
    }

    #[inline(always)]
    pub fn take(&mut self, now_us: impl FnOnce() -> i64) -> bool {
        if self.token_ns == 0 {
            return true;
        }
        let now = now_us() * 1000;
        // A clock that is set back adds nothing.
        let spent_until = self.spent_until_ns.max(now - SECOND_NS).min(now);
        let granted = spent_until + self.token_ns <= now;
        self.spent_until_ns = spent_until + if granted { self.token_ns } else { 0 };
        granted
    }
}

/// Of nanoseconds. It can be overdrawn, since a command's cost is known only when it is over.
#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    pub percent: u64,
    pub left: i64,
    /// When `left` was worked out, and the meter's reading then.
    pub at: u64,
    used: u64,
}

impl Budget {
    /// A new limit starts with a full bucket.
    pub fn updated(self, percent: u64, now: u64, used: u64) -> Self {
        let full = SECOND_NS / 100 * percent as i64;
        let earned = (now.saturating_sub(self.at) / 100 * percent) as i64;
        // Settling can take back time in which the thread had no processor.
        let spent = used as i64 - self.used as i64;
        let left = if percent == self.percent { full.min(self.left + earned - spent) } else { full };
        Self { percent, left, at: now, used }
    }
}

#[cfg(test)]
mod tests {
    use super::{Bucket, Budget};

    const MS: u64 = 1_000_000;

    #[test]
    fn the_burst_is_one_second_however_long_the_rest() {
        let mut bucket = Bucket::default();
        bucket.set_rate(100);
        let mut granted = |now_us| (0..1000).filter(|_| bucket.take(|| now_us)).count();
        assert_eq!(granted(60_000_000), 100);
        assert_eq!(granted(60_255_000), 25);
        assert_eq!(granted(1_000_000), 0);
        assert_eq!(granted(999_000_000), 100);
    }

    #[test]
    fn a_flood_gets_its_share_and_one_burst() {
        for cost in [MS / 10, MS, 700 * MS] {
            let (mut budget, mut now, mut used) = (Budget::default(), 50_000 * MS, 0);
            while now < 150_000 * MS {
                budget = budget.updated(10, now, used);
                let spent = if budget.left > 0 { cost } else { 0 };
                (now, used) = (now + spent.max(MS / 10), used + spent);
            }
            assert!((10_000 * MS..=10_100 * MS + cost).contains(&used), "{used} at {cost}");
        }
    }
}
