//! How much memory a write asks for.

use super::case::{Case, World};
use crate::host::{KeyState, KeyType};
use crate::rewrite::{Args, Demand, Growth, Sources};

fn string_len(state: Option<KeyState>) -> u64 {
    state.filter(|state| state.kind == KeyType::String).map_or(0, |state| state.len)
}

/// What the write adds, leaving out the server's overhead: nobody is refused on a guess that is too high.
/// `targets` has the database, position and state of each key that it writes.
#[inline(always)]
pub fn bytes<A: Args + ?Sized>(
    case: &Case<A>,
    world: &impl World,
    Demand { payload, extent }: Demand,
    targets: impl Iterator<Item = (i32, usize, Option<KeyState>)>,
) -> u64 {
    match case.spec.rule.growth {
        Growth::Arguments | Growth::Opaque => payload,
        Growth::Replacement => payload.saturating_sub(targets.map(|(_, _, state)| string_len(state)).sum()),
        Growth::SetBit | Growth::SetRange | Growth::BitField => {
            extent.saturating_sub(targets.map(|(_, _, state)| string_len(state)).sum())
        }
        Growth::From(sources) => of_result(case, world, sources)
            .saturating_sub(targets.map(|(db, index, _)| world.size(db, index)).sum()),
    }
}

#[inline(never)]
fn of_result<A: Args + ?Sized>(case: &Case<A>, world: &impl World, sources: Sources) -> u64 {
    let read = case.keys.keys().filter(|(_, usage)| !usage.is_written());
    let mut sizes = read.map(|(index, _)| case.db.map_or(0, |db| world.size(db, index)));
    let result = match sources {
        Sources::All => Some(sizes.sum()),
        Sources::First => sizes.next(),
        Sources::Smallest => sizes.min(),
        Sources::Largest => sizes.max(),
    };
    result.unwrap_or(0)
}

/// The most that it may take while it runs: a result is built beside its sources, and a string that
/// is stretched may be copied.
#[inline(always)]
pub fn peak(growth: Growth, demand: Demand, bytes: u64) -> u64 {
    match growth {
        Growth::From(_) => 2 * bytes,
        _ if demand.extent > 0 && bytes > 0 => demand.extent,
        _ => bytes,
    }
}
