//! How much memory a write asks for, as far as that can be told beforehand. The rest shows when it has run.

use super::case::{Case, World};
use crate::host::{KeyState, KeyType};
use crate::rewrite::{Args, Demand, Effect, Expiry, Flags, Growth, KeyUse, Sources, Spec, among};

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
        "hgetex" => (2..args.count()).any(|at| among(args.at(at), &["ex", "px", "exat", "pxat"])),
        "xack" | "getex" | "hpersist" | "move" | "xgroup|setid" => false,
        _ => !spec.key_specs.iter().all(|key| deletes(key.usage)),
    }
}

/// Whether its arguments bound what it takes. Hashes, lists, sets and strings grow with what they are
/// given; streams and arrays take whole blocks.
pub fn is_bounded(spec: &Spec, args: &(impl Args + ?Sized)) -> bool {
    match spec.rule.growth {
        Growth::From(_) | Growth::Opaque => false,
        _ if spec.flags.contains(Flags::DENYOOM) => spec.rule.footprint.is_small(),
        _ => !may_grow(spec, args),
    }
}
