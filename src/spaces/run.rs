//! A named load test: its terms, and its figures on this node.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use crate::namespace::Globs;

/// What `NS.LOADTEST START` was given; `None` follows the `ns.shadow-*` setting. Part of the registry's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunTerms {
    /// With the time of its registration, or 0 for an ACL user. A later tenant of that name is another one.
    pub tenant: Option<(String, u64)>,
    pub ttl: Option<u64>,
    pub maxmemory: Option<u64>,
    pub readthrough: Option<Vec<u8>>,
}

pub struct Run {
    pub name: String,
    /// When it was started, in Unix microseconds.
    pub born: u64,
    pub terms: RunTerms,
    pub(super) readthrough: Option<Globs>,
    pub paused: Cell<bool>,
    pub counters: ShadowCounters,
    pub peak_memory: Cell<u64>,
    /// The server's `evicted_keys` when this node learned of the run.
    pub evictions_before: u64,
}

#[derive(Default)]
pub struct ShadowCounters {
    pub writes: Cell<u64>,
    pub refused: Cell<u64>,
    pub copies: Cell<u64>,
}
