//! A token bucket that holds one second of its rate.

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

#[cfg(test)]
mod tests {
    use super::Bucket;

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
}
