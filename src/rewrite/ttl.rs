//! Limits on TTLs, and the mark that tells a safety TTL from an application's own.

/// A safety deadline is `MARK` past a multiple of `MARK_EVERY`, in Unix milliseconds. So the mark is
/// wherever the key is: on replicas, in the AOF and after a `RENAME`. No whole second has it.
const MARK: i64 = 187;
const MARK_EVERY: i64 = 250;

/// In milliseconds, and both whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TtlPolicy {
    /// For a key that a write would leave without a TTL.
    pub default: i64,
    pub max: Option<i64>,
    /// The default is a safety TTL: writes renew it, and the application takes it for none.
    pub safety: bool,
}

impl TtlPolicy {
    /// From a tenant's two settings and the shadow's cap, in seconds, where 0 is none. `None` if there
    /// is nothing to enforce.
    #[inline]
    pub fn new(default: u64, max: u64, cap: u64) -> Option<Self> {
        let ms = |seconds: u64| (seconds > 0).then_some(seconds as i64 * 1000);
        let safety = default == 0 && max == 0;
        let max = ms(if max == 0 || cap == 0 { max | cap } else { max.min(cap) });
        Some(Self { default: ms(default).or(max)?.min(max.unwrap_or(i64::MAX)), max, safety })
    }

    #[inline]
    pub fn is_safety(self, deadline: i64) -> bool {
        self.safety && deadline.rem_euclid(MARK_EVERY) == MARK
    }

    /// The deadline for a key that has none.
    #[inline]
    pub fn fresh(self, now: i64) -> i64 {
        let deadline = now + self.default;
        if self.safety { deadline - (deadline - MARK).rem_euclid(MARK_EVERY) } else { deadline }
    }

    /// The deadline for a key to which the application gives this one.
    #[inline]
    pub fn granted(self, asked: i64, now: i64) -> i64 {
        let deadline = self.max.map_or(asked, |max| asked.min(now + max));
        deadline - i64::from(self.is_safety(deadline))
    }

    /// The deadline that a written key must get in place of the one that it has, if any.
    #[inline]
    pub fn correction(self, deadline: Option<i64>, now: i64) -> Option<i64> {
        match deadline {
            None => Some(self.fresh(now)),
            Some(deadline) if self.is_safety(deadline) => {
                let is_right = (self.default / 5 * 3..=self.default).contains(&(deadline - now));
                (!is_right).then(|| self.fresh(now))
            }
            Some(deadline) => Some(self.granted(deadline, now)).filter(|&granted| granted != deadline),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::TtlPolicy;

    #[test]
    fn no_application_s_deadline_is_taken_for_a_safety_ttl() {
        let policy = TtlPolicy::new(0, 0, 1).unwrap();
        for now in 5000..6000 {
            let fresh = policy.fresh(now);
            assert!(policy.is_safety(fresh) && (751..=1000).contains(&(fresh - now)));
            assert_eq!(policy.correction(Some(fresh), now), None);
            assert_eq!(policy.correction(Some(fresh), now + 500), Some(policy.fresh(now + 500)));
            for asked in [now + 10, now + 9000] {
                let granted = policy.granted(asked, now);
                assert!(!policy.is_safety(granted) && asked.min(now + 1000) - granted <= 1);
            }
        }
    }

    #[test]
    fn a_tenant_s_own_ttl_settings_stay_visible_in_its_shadow() {
        let visible = |default, max| Some(TtlPolicy { default, max: Some(max), safety: false });
        assert_eq!(TtlPolicy::new(5, 0, 60), visible(5000, 60_000));
        assert_eq!(TtlPolicy::new(0, 90, 60), visible(60_000, 60_000));
        assert_eq!(TtlPolicy::new(0, 0, 0), None);
    }
}
