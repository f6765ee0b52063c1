//! TTL limits, and the commands that can be made to obey them by an edit alone.

use super::args::{Args, is_word, parse_integer};
use super::keys::{among, walk_options};
use super::rule::Expiry;
use super::spec::Spec;

/// In milliseconds, and both whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TtlPolicy {
    /// For a key that a write would leave without a TTL.
    pub default: i64,
    pub max: Option<i64>,
}

impl TtlPolicy {
    /// From limits in seconds, where 0 is none. `None` if there is nothing to enforce.
    #[inline]
    pub fn new(default: u64, max: u64) -> Option<Self> {
        let ms = |seconds: u64| (seconds > 0).then_some(seconds as i64 * 1000);
        let max = ms(max);
        Some(Self { default: ms(default).or(max)?.min(max.unwrap_or(i64::MAX)), max })
    }

    /// The deadline that a key must get in place of the one that it has, if any.
    #[inline]
    pub fn correction(self, deadline: Option<i64>, now: i64) -> Option<i64> {
        match deadline {
            None => Some(now + self.default),
            Some(deadline) => self.max.map(|max| now + max).filter(|&latest| deadline > latest),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum TtlEdit {
    /// The command sets a TTL within the limit, or fails.
    Obeys,
    /// The same, once `PXAT` and this deadline are appended.
    AppendDeadline(i64),
    /// The same, once this argument has this value.
    Lower(usize, i64),
    /// The command leaves an existing key's TTL as it is.
    Keeps,
    /// Its options, which are all `NX`, must become `LT`: no key here lacks a TTL, and the
    /// application still wants its own to apply. The result has to be looked at.
    NxToLt,
    /// The result has to be looked at.
    Unknown,
}

#[inline(always)]
pub fn ttl_edit(spec: &Spec, args: &(impl Args + ?Sized), policy: TtlPolicy, now: fn() -> i64) -> TtlEdit {
    match spec.rule.expiry {
        Expiry::Kept => TtlEdit::Keeps,
        Expiry::InOptions if args.count() == 3 => TtlEdit::AppendDeadline(now() + policy.default),
        Expiry::InOptions => set_options(args, policy, now()),
        Expiry::BeforeValue(unit) => clamp(args, 2, unit, false, policy, now()),
        Expiry::Expire { unit, absolute } if args.count() == 3 => {
            clamp(args, 2, unit, absolute, policy, now())
        }
        // NX with another condition is an error, and must stay one.
        Expiry::Expire { .. } if (3..args.count()).all(|at| is_word(args.at(at), "nx")) => TtlEdit::NxToLt,
        Expiry::Expire { .. } | Expiry::Persist | Expiry::Unknown => TtlEdit::Unknown,
    }
}

fn set_options(args: &(impl Args + ?Sized), policy: TtlPolicy, now: i64) -> TtlEdit {
    const UNITS: [(&str, i64, bool); 4] =
        [("ex", 1000, false), ("px", 1, false), ("exat", 1000, true), ("pxat", 1, true)];
    let mut edit = None;
    let end = walk_options(args, 3, |word, at| {
        if among(word, &["nx", "xx", "get"]) {
            return Some(0);
        } else if edit.is_some() {
            return None;
        } else if is_word(word, "keepttl") {
            edit = Some(TtlEdit::Keeps);
            return Some(0);
        }
        let &(_, unit, absolute) =
            UNITS.iter().find(|(name, ..)| is_word(word, name) && at + 1 < args.count())?;
        edit = Some(clamp(args, at + 1, unit, absolute, policy, now));
        Some(1)
    });
    if end < args.count() {
        TtlEdit::Unknown
    } else {
        edit.unwrap_or(TtlEdit::AppendDeadline(now + policy.default))
    }
}

fn clamp(
    args: &(impl Args + ?Sized),
    at: usize,
    unit: i64,
    absolute: bool,
    policy: TtlPolicy,
    now: i64,
) -> TtlEdit {
    // A value that overflows is the server's to reject.
    let asked = parse_integer(args.at(at))
        .filter(|asked| asked.checked_mul(unit).and_then(|ms| ms.checked_add(now)).is_some());
    let limit = policy.max.map(|max| (if absolute { now + max } else { max }) / unit);
    match (asked, limit) {
        (None, _) => TtlEdit::Unknown,
        (Some(asked), Some(limit)) if asked > limit => TtlEdit::Lower(at, limit),
        _ => TtlEdit::Obeys,
    }
}
