//! What the source of a script tells, also when the script is called by its SHA-1.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};

use crate::host::Global;
use crate::rewrite::{Spec, always_ends_quickly, asks_the_acl};

/// At this many the list starts over. A script that is not on it only runs more slowly.
const MOST_SCRIPTS: usize = 10_000;

#[derive(Clone, Copy)]
struct Traits {
    is_quick: bool,
    asks_the_acl: bool,
}

#[derive(Default)]
struct Known {
    by_digest: HashMap<[u8; 20], Traits>,
    /// A cheap hash of each source, to spare an `EVAL` that repeats the SHA-1.
    sources: HashSet<u64>,
}

static KNOWN: Global<RefCell<Known>> = Global::new();

pub fn learn(source: &[u8]) {
    let known = &mut *KNOWN.get().borrow_mut();
    if known.sources.len() >= MOST_SCRIPTS {
        *known = Known::default();
    }
    if known.sources.insert(known.sources.hasher().hash_one(source)) {
        let traits = Traits { is_quick: always_ends_quickly(source), asks_the_acl: asks_the_acl(source) };
        known.by_digest.insert(sha1_smol::Sha1::from(source).digest().bytes(), traits);
    }
}

/// `script` is the command's first argument. False for a function, and for a digest that is not known.
#[inline]
fn holds(spec: &Spec, script: &[u8], of_source: fn(&[u8]) -> bool, of_traits: fn(&Traits) -> bool) -> bool {
    let mut digest = [0; 20];
    match spec.name.as_str() {
        "eval" | "eval_ro" => {
            learn(script);
            of_source(script)
        }
        "evalsha" | "evalsha_ro" => {
            hex::decode_to_slice(script, &mut digest).is_ok()
                && KNOWN.get().borrow().by_digest.get(&digest).is_some_and(of_traits)
        }
        _ => false,
    }
}

pub fn is_quick(spec: &Spec, script: &[u8]) -> bool {
    holds(spec, script, always_ends_quickly, |traits| traits.is_quick)
}

pub fn ignores_the_acl(spec: &Spec, script: &[u8]) -> bool {
    holds(spec, script, |source| !asks_the_acl(source), |traits| !traits.asks_the_acl)
}
