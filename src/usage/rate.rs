//! A token bucket that holds one second of its rate.

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    tokens: f64,
    filled_at_us: i64,
}

impl Bucket {
    #[inline]
    pub fn take(&mut self, rate: u64, now_us: i64) -> bool {
        // A clock that is set back adds nothing.
        let seconds = (now_us - self.filled_at_us).max(0) as f64 * 1e-6;
        self.filled_at_us = now_us;
        self.tokens = (self.tokens + seconds * rate as f64).min(rate as f64);
        let granted = self.tokens >= 1.0;
        self.tokens -= f64::from(granted);
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::Bucket;

    #[test]
    fn the_burst_is_one_second_however_long_the_rest() {
        let mut bucket = Bucket::default();
        let mut granted = |now_us| (0..1000).filter(|_| bucket.take(100, now_us)).count();
        assert_eq!(granted(60_000_000), 100);
        assert_eq!(granted(60_255_000), 25);
        assert_eq!(granted(1_000_000), 0);
        assert_eq!(granted(999_000_000), 100);
    }
}
