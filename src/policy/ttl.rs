//! How a write is made to obey a TTL policy: by an edit, by a watch on its key, or by a look afterwards.

use super::case::{Case, World};
use super::write::{Target, Write};
use crate::rewrite::{Args, Expiry, KeyUse, Spec, TtlPolicy, among, is_word, parse_integer, walk_options};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Edit {
    #[default]
    None,
    /// Append `PXAT` and this deadline. An absolute time also spares the server rewriting the command for its replicas.
    AppendDeadline(i64),
    AppendKeepTtl,
    /// The option at this position becomes `PXAT`, with this deadline.
    Deadline(usize, i64),
    /// The argument at this position gets this value.
    Number(usize, i64),
    /// The arguments from this position on give way to this word, or to none.
    Conditions(usize, Option<&'static str>),
    Remove(usize),
}

/// What to look out for while the server runs the command, on the key at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    /// If it is created, it needs a TTL.
    Creation(usize),
    /// The server works out its deadline, which must not look like a safety TTL.
    Deadline(usize),
}

/// What the arguments alone tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Setting {
    /// It leaves an existing key's TTL as it is.
    Keeps,
    /// A `SET` without a TTL.
    Drops,
    /// It sets a TTL within the limit or fails, once it has this edit.
    Sets(Edit, Option<Watched>),
    /// The result has to be looked at.
    Unknown,
}

#[inline(always)]
pub(super) fn setting(
    spec: &Spec,
    args: &(impl Args + ?Sized),
    policy: TtlPolicy,
    world: &impl World,
) -> Setting {
    match spec.rule.expiry {
        Expiry::Kept => Setting::Keeps,
        Expiry::InOptions if args.count() == 3 => Setting::Drops,
        Expiry::InOptions => set_options(args, policy, world),
        Expiry::BeforeValue(unit) => given(args, 2, unit, false, policy, world.now_ms()),
        Expiry::Expire { unit, absolute } if args.count() == 3 => {
            given(args, 2, unit, absolute, policy, world.now_ms())
        }
        _ => Setting::Unknown,
    }
}

fn set_options(args: &(impl Args + ?Sized), policy: TtlPolicy, world: &impl World) -> Setting {
    const UNITS: [(&str, i64, bool); 4] =
        [("ex", 1000, false), ("px", 1, false), ("exat", 1000, true), ("pxat", 1, true)];
    let mut setting = None;
    let end = walk_options(args, 3, |word, at| {
        if let Some(&(_, unit, absolute)) = UNITS.iter().find(|(name, ..)| is_word(word, name)) {
            let asked = args.count().checked_sub(at + 2).and_then(|_| parse_integer(args.at(at + 1)));
            let now = if policy.safety { world.exact_ms() } else { world.now_ms() };
            let ms = asked?.checked_mul(unit).filter(|ms| ms.checked_add(now).is_some())?;
            let own = match absolute {
                false if policy.safety && ms > 0 => {
                    Setting::Sets(Edit::Deadline(at, policy.granted(now + ms, now)), None)
                }
                _ => given(args, at + 1, unit, absolute, policy, now),
            };
            setting.replace(own).is_none().then_some(1)
        } else if is_word(word, "keepttl") {
            setting.replace(Setting::Keeps).is_none().then_some(0)
        } else {
            among(word, &["nx", "xx", "get"]).then_some(0)
        }
    });
    if end < args.count() { Setting::Unknown } else { setting.unwrap_or(Setting::Drops) }
}

fn given(
    args: &(impl Args + ?Sized),
    at: usize,
    unit: i64,
    absolute: bool,
    policy: TtlPolicy,
    now: i64,
) -> Setting {
    // A value that overflows is the server's to reject.
    let fits = |asked: &i64| asked.checked_mul(unit).and_then(|ms| ms.checked_add(now)).is_some();
    let Some(asked) = parse_integer(args.at(at)).filter(fits) else { return Setting::Unknown };
    let granted = match absolute {
        true => policy.granted(asked * unit, now).div_euclid(unit),
        false => policy.max.map_or(asked, |max| asked.min(max / unit)),
    };
    let edit = if granted == asked { Edit::None } else { Edit::Number(at, granted) };
    Setting::Sets(edit, (policy.safety && !absolute).then_some(Watched::Deadline(1)))
}

/// `None` if the state of the keys calls for the relay.
#[inline(always)]
pub(super) fn in_place(
    setting: Setting,
    write: &Write,
    policy: TtlPolicy,
    world: &impl World,
) -> Option<(Edit, Option<Watched>)> {
    match setting {
        Setting::Sets(edit, watched) => (watched.is_none() || world.may_watch()).then_some((edit, watched)),
        Setting::Drops if !world.may_add_arguments() => None,
        Setting::Drops => {
            // Keeping a TTL that has used no more than a hundredth of the cap costs the server far less than a new one.
            let deadline = policy.fresh(world.now_ms());
            let is_nearly_new =
                |held: i64| policy.is_safety(held) && (0..=policy.default / 100).contains(&(deadline - held));
            let keeps = write.targets.first().and_then(|key| key.state?.deadline).is_some_and(is_nearly_new);
            Some(if keeps && world.may_watch() {
                (Edit::AppendKeepTtl, Some(Watched::Creation(1)))
            } else {
                (Edit::AppendDeadline(deadline), None)
            })
        }
        Setting::Keeps => {
            let mut watched = None;
            for target in write.targets.iter().filter(|target| !target.usage.contains(KeyUse::RM)) {
                let is_right = |deadline| policy.correction(deadline, world.now_ms()).is_none();
                // Such as the source of an `LMOVE`, which it never creates. Any other key may be made anew
                // though it exists now: it may expire or be evicted first, or lose its last field.
                let is_source = write.targets.len() > 1 && target.usage.contains(KeyUse::DELETE);
                if !target.state.map_or(world.may_watch(), |state| is_right(state.deadline))
                    || (!is_source && watched.replace(Watched::Creation(target.index)).is_some())
                {
                    return None;
                }
            }
            Some((Edit::None, watched.filter(|_| world.may_watch())))
        }
        Setting::Unknown => None,
    }
}

/// Conditions on whether the key has a TTL must mean what the application takes them to mean.
pub(super) fn conditions<A: Args + ?Sized>(case: &Case<A>, write: &Write, policy: TtlPolicy) -> Edit {
    let has_safety_ttl =
        write.targets.first().and_then(|key| key.state?.deadline).is_some_and(|at| policy.is_safety(at));
    let args = case.args;
    let all_among =
        |words: &[&str]| args.count() > 3 && (3..args.count()).all(|at| among(args.at(at), words));
    match case.spec.rule.expiry {
        Expiry::Expire { .. } if has_safety_ttl && (all_among(&["nx"]) || all_among(&["lt"])) => {
            Edit::Conditions(3, None)
        }
        // These fail on a key without a TTL, as `NX` does on this one.
        Expiry::Expire { .. } if has_safety_ttl && (all_among(&["xx", "gt"]) || all_among(&["xx", "lt"])) => {
            Edit::Conditions(3, Some("NX"))
        }
        // Under a tenant's TTL settings no key lacks a TTL, and a rate limiter's window must still close.
        Expiry::Expire { .. } if !policy.safety && all_among(&["nx"]) => Edit::Conditions(3, Some("LT")),
        Expiry::UnlessSet if has_safety_ttl => {
            let has_ttl = (2..args.count()).any(|at| among(args.at(at), &["ex", "px", "exat", "pxat"]));
            (2..args.count())
                .find(|&at| has_ttl && is_word(args.at(at), "enx"))
                .map_or(Edit::None, Edit::Remove)
        }
        _ => Edit::None,
    }
}

/// The deadline that a key must get, if any, now that a relayed command has left it with `deadline`.
pub fn after_relay(
    spec: &Spec,
    target: &Target,
    deadline: Option<i64>,
    policy: TtlPolicy,
    now: i64,
) -> Option<i64> {
    let before = target.state.and_then(|state| state.deadline);
    match (spec.rule.expiry, deadline) {
        // With no maximum, a tenant may lift the default TTL.
        (Expiry::Persist, _) if policy.max.is_none() => None,
        (Expiry::Kept | Expiry::Carried, _) => policy.correction(deadline, now),
        (_, Some(own)) if deadline != before => {
            Some(policy.granted(own, now)).filter(|&granted| granted != own)
        }
        _ => policy.correction(deadline, now),
    }
}
