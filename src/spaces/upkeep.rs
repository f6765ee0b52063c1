//! What the background work remembers of each namespace.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use crate::host::Str;
use crate::usage::Tally;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The number of doubts that there had been when its keys were last all looked at.
    pub checked: Cell<Option<u64>>,
    /// The running census has covered it from the start; with a tally, if its keys are not named.
    pub in_census: Cell<bool>,
    pub tally: RefCell<Option<Box<Tally>>>,
    /// When the last survey and the last sample ended, and the activity when each began.
    pub surveyed: Cell<Option<(Instant, u64)>>,
    pub sampled: Cell<u64>,
    /// Writes that were let in.
    pub writes: Cell<u64>,
    pub is_shrinking: Cell<bool>,
    pub has_new_script: Cell<bool>,
    pub scripts_checked: Cell<Option<Instant>>,
    pub search: Cell<Option<Box<Search>>>,
    /// By the hash of their source, the one that the server was asked about last at the end.
    pub scripts: RefCell<LinkedHashMap<u64, Script, foldhash::quality::RandomState>>,
}

pub(super) struct Script {
    pub digest: sha1_smol::Digest,
    pub bytes: u64,
    pub loaded_by: Instant,
}

/// Keeps a chore that looks at every namespace to a small share of the time, however many there are.
#[derive(Default)]
pub(super) struct Chore(Cell<Option<Instant>>);

impl Chore {
    const REST: u32 = 300;
    const LONGEST_REST: Duration = Duration::from_secs(1);

    /// Does nothing if it was done too recently.
    pub fn run<T: Default>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        if self.0.get().is_some_and(|until| started < until) {
            return T::default();
        }
        let outcome = work();
        self.0.set(Some(Instant::now() + (started.elapsed() * Self::REST).min(Self::LONGEST_REST)));
        outcome
    }
}

/// The search for keys to evict, and for those whose time is up.
#[derive(Default)]
pub(super) struct Search {
    /// Where it stands in each database.
    pub cursors: SmallVec<[(i32, u64); 1]>,
    /// The best keys to evict that it has met, the very best last.
    pub pool: Vec<Candidate>,
    pub hasher: foldhash::fast::RandomState,
    /// Keys that it has looked at beyond what its evictions called for.
    pub credit: u64,
    /// After a search in vain, when the next may start; and the number of writes then, if a
    /// further one ends the wait.
    pub no_eviction_until: Option<(Instant, Option<u64>)>,
    pub no_reaping_until: Option<Instant>,
    pub no_thorough_reaping_until: Option<Instant>,
}

pub(super) struct Candidate {
    pub score: i64,
    pub db: i32,
    pub key: Str,
    /// Of the database and the name.
    pub hash: u64,
}
