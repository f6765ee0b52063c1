//! The memory that one key takes: `MEMORY USAGE`, corrected where that is far from `used_memory`.

use crate::host::{Arg, CallFlags, Ctx, Global, KeyState, KeyType, ReplyRef, SharedStr, quirks};

/// `MEMORY USAGE` extrapolates from a collection's first elements. A quick look takes this many.
const QUICK: u64 = 32;

/// A key's share of the server's table and of the index, beside its name; and its TTL's entry.
const KEY: u64 = 24;
const TTL: u64 = 32;

/// A stream with entries has a block of 4 KB for the next ones.
const LEAST_STREAM: u64 = 4400;

struct Words([SharedStr; 4]);

impl Default for Words {
    fn default() -> Self {
        // A thorough look takes about a millisecond at most.
        Self([b"USAGE".as_slice(), b"SAMPLES", b"32", b"16384"].map(SharedStr::new))
    }
}

static WORDS: Global<Words> = Global::new();

fn ask(ctx: Ctx, key: Arg, thoroughly: bool) -> Option<u64> {
    let words = &WORDS.get().0;
    let [usage, samples, count] = [0, 1, 2 + usize::from(thoroughly)].map(|at| words[at].share());
    let args = [usage.arg(), key, samples.arg(), count.arg()];
    Some(ctx.call_with(c"MEMORY", CallFlags::empty(), &args).ok().ok()?.get().integer().unwrap_or(0) as u64)
}

/// The server's quick figure: 0 if the key is gone, but not if its time is just up. `None` if this
/// cluster node may not look at it.
pub fn measure(ctx: Ctx, key: Arg) -> Option<u64> {
    ask(ctx, key, false)
}

#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    /// The quick and the thorough figure at the last thorough look, and the bytes written since.
    quick: u64,
    thorough: u64,
    pub written: u64,
}

impl Size {
    #[cfg(test)]
    pub fn exactly(bytes: u64) -> Self {
        Self { bytes, quick: bytes, thorough: bytes, written: 0 }
    }

    /// Looks thoroughly only when a sixteenth of the key may have changed since the `last` time, so that
    /// the cost is in proportion to what is written. `prefix` is the length of the namespace's.
    pub fn of(ctx: Ctx, key: Arg, state: KeyState, prefix: usize, last: Option<Self>) -> Option<Self> {
        let overhead = KEY + (key.bytes().len() - prefix) as u64 + TTL * u64::from(state.deadline.is_some());
        let quick = measure(ctx, key)?.max(1);
        let is_alike =
            |last: &Self| last.written <= last.bytes / 16 && quick.abs_diff(last.quick) <= last.quick / 16;
        let thorough = match (state.kind, last.filter(is_alike)) {
            (kind, _) if kind == KeyType::String || (kind != KeyType::Stream && state.len <= QUICK) => quick,
            (_, Some(last)) => {
                let scaled = u128::from(quick) * u128::from(last.thorough) / u128::from(last.quick);
                return Some(Self { bytes: scaled as u64 + overhead, ..last });
            }
            (KeyType::Stream, None) => of_stream(ctx, key, state, ask(ctx, key, true)?),
            (_, None) => ask(ctx, key, true)?,
        };
        Some(Self { bytes: thorough + overhead, quick, thorough, written: 0 })
    }
}

/// The figures here are differences between `MEMORY USAGE` and `used_memory` on the tested releases.
fn of_stream(ctx: Ctx, key: Arg, state: KeyState, size: u64) -> u64 {
    let (quirks, mut missing, mut excess) = (quirks(), 0, 0);
    let name_len = |entry: ReplyRef| entry.field("name").map_or(0, |name| name.bytes().len() as u64);
    let groups = ctx.call(c"XINFO", &[b"GROUPS", key.bytes()]);
    for group in groups.iter().flat_map(|groups| groups.get().items()) {
        let number = |field| group.field(field).and_then(|value| value.integer()).unwrap_or(0) as u64;
        if !quirks.understates_groups {
            missing += 28 * number("pending");
            continue;
        }
        missing += 96 + name_len(group);
        if number("consumers") > 0
            && let Some(name) = group.field("name")
            && let Ok(consumers) = ctx.call(c"XINFO", &[b"CONSUMERS", key.bytes(), name.bytes()])
        {
            missing += consumers.get().items().map(|consumer| 24 + name_len(consumer)).sum::<u64>();
        }
        if quirks.overstates_trees {
            // A pending entry is a node in two trees, and a consumer has a tree of its own.
            excess += 470 * number("pending") + 220 * number("consumers");
        }
    }
    let size = size.saturating_sub(excess).max(size / 8) + missing;
    if quirks.omits_stream_tails && state.len > 0 { size.max(LEAST_STREAM) } else { size }
}
