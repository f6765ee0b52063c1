//! How much memory a write asks for, as far as that can be told beforehand. The rest shows when it has run.

use super::case::{Case, World};
use crate::host::{KeyState, KeyType};
use crate::rewrite::{Args, Demand, Effect, Expiry, Flags, Growth, KeyUse, Sources, Spec, demand};

fn string_len(state: Option<KeyState>) -> u64 {
    state.filter(|state| state.kind == KeyType::String).map_or(0, |state| state.len)
}

/// What the write adds at least, for nobody is refused on a guess that is too high; and the most that it
/// may take while it runs. `targets` has the database, position and state of each key that it writes.
#[inline(always)]
pub fn bytes_and_peak<A: Args + ?Sized>(
    case: &Case<A>,
    world: &impl World,
    Demand { payload, extent }: Demand,
    targets: impl Iterator<Item = (i32, usize, Option<KeyState>)>,
) -> (u64, u64) {
    let beyond = |bytes: u64, targets| {
        bytes.saturating_sub(Iterator::map(targets, |(_, _, state)| string_len(state)).sum())
    };
    match case.spec.rule.growth {
        Growth::Arguments | Growth::Opaque => (payload, payload),
        Growth::Replacement => {
            let bytes = beyond(payload, targets);
            (bytes, bytes)
        }
        // A string that is stretched may be copied.
        Growth::SetBit | Growth::SetRange | Growth::BitField => {
            let bytes = beyond(extent, targets);
            (bytes, if bytes > 0 { extent } else { 0 })
        }
        // A result is built beside its sources.
        Growth::From(sources) => {
            let (least, most) = of_result(case, world, sources);
            let replaced = targets.map(|(db, index, _)| world.size(db, index)).sum();
            (least.saturating_sub(replaced), 2 * most.saturating_sub(replaced))
        }
    }
}

/// A range, a difference or an intersection may be empty.
#[inline(never)]
fn of_result<A: Args + ?Sized>(case: &Case<A>, world: &impl World, sources: Sources) -> (u64, u64) {
    let read = case.keys.keys().filter(|(_, usage)| !usage.is_written());
    let sizes: Vec<u64> = read.map(|(index, _)| case.db.map_or(0, |db| world.size(db, index))).collect();
    let (first, largest) = (sizes.first().copied().unwrap_or(0), sizes.iter().copied().max().unwrap_or(0));
    match sources {
        Sources::All => (largest, sizes.iter().sum()),
        Sources::Largest => (largest, largest),
        Sources::First if case.spec.rule.effect == Some(Effect::CrossDatabase) => (first, first),
        Sources::First => (0, first),
        Sources::Smallest => (0, sizes.iter().copied().min().unwrap_or(0)),
    }
}

/// For a write that the server allows when it is full: whether it may take memory all the same.
#[inline]
pub fn may_grow(spec: &Spec, args: &(impl Args + ?Sized)) -> bool {
    let deletes = |usage: KeyUse| usage.intersects(KeyUse::RM | KeyUse::DELETE) || !usage.is_written();
    if spec.rule.removes || matches!(spec.rule.expiry, Expiry::Expire { .. } | Expiry::Persist) {
        return false;
    }
    match spec.name.as_str() {
        "rename" | "renamenx" => args.at(2).len() > args.at(1).len(),
        "xreadgroup" | "xautoclaim" => true,
        "xack" | "getex" | "hgetex" | "hpersist" | "move" | "xgroup|setid" => false,
        _ => !spec.rule.maintains && !spec.key_specs.iter().all(|key| deletes(key.usage)),
    }
}

/// Whether its arguments bound what it takes. Hashes, lists, sets and strings grow with what they are
/// given; streams and arrays take whole blocks.
pub fn is_bounded(spec: &Spec, args: &(impl Args + ?Sized)) -> bool {
    match spec.rule.growth {
        Growth::From(_) | Growth::Opaque => false,
        _ if spec.flags.contains(Flags::DENYOOM) => spec.rule.footprint.base < 1024,
        _ => !may_grow(spec, args),
    }
}

/// Whether a write to keys that exist puts nothing larger in the place of what is there. `length` gives
/// that of the string at a position. `ask` runs a command on the first key with the argument at a
/// position, and gives the number or the length of the text that it replies.
pub fn only_replaces(
    spec: &Spec,
    args: &(impl Args + ?Sized),
    length: impl Fn(usize) -> Option<u64>,
    ask: impl Fn(&std::ffi::CStr, usize) -> Option<u64>,
) -> bool {
    let fits = |at: usize, held: Option<u64>| {
        at < args.count() && held.is_some_and(|held| args.at(at).len() as u64 <= held)
    };
    let has_field = |at| ask(c"HEXISTS", at) == Some(1);
    match spec.name.as_str() {
        "set" | "getset" => fits(2, length(1)),
        "setex" | "psetex" => fits(3, length(1)),
        "mset" => (1..args.count()).step_by(2).all(|at| fits(at + 1, length(at))),
        "setbit" | "setrange" | "bitfield" => length(1).is_some_and(|held| demand(spec, args).extent <= held),
        "incr" | "incrby" | "incrbyfloat" | "decr" | "decrby" | "setnx" => length(1).is_some(),
        "hset" | "hmset" => {
            (2..args.count()).step_by(2).all(|at| has_field(at) && fits(at + 1, ask(c"HSTRLEN", at)))
        }
        "hincrby" | "hincrbyfloat" | "hsetnx" => has_field(2),
        "lset" => fits(3, ask(c"LINDEX", 2)),
        "sadd" => (2..args.count()).all(|at| ask(c"SISMEMBER", at) == Some(1)),
        "zincrby" => ask(c"ZSCORE", 3).is_some(),
        "zadd" => {
            let is_option = |at: &usize| {
                args.at(*at).iter().all(u8::is_ascii_alphabetic) && !args.at(*at).eq_ignore_ascii_case(b"inf")
            };
            (3 + (2..args.count()).take_while(is_option).count()..args.count())
                .step_by(2)
                .all(|at| ask(c"ZSCORE", at).is_some())
        }
        // An element goes from one list to another.
        "lmove" | "rpoplpush" | "blmove" | "brpoplpush" => true,
        _ => spec.rule.maintains && spec.rule.growth != Growth::Opaque,
    }
}
