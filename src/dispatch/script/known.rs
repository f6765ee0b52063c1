//! Which scripts are known to end quickly, also when they are called by their SHA-1.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::HashSet;

use crate::host::Global;
use crate::rewrite::{Spec, always_ends_quickly};

/// At this many the list starts over. A script that is not on it only runs more slowly.
const MOST_SCRIPTS: usize = 10_000;

#[derive(Default)]
struct Quick {
    digests: HashSet<[u8; 20]>,
    /// A cheap hash of each source, to spare an `EVAL` that repeats the SHA-1.
    sources: HashSet<u64>,
}

static QUICK: Global<RefCell<Quick>> = Global::new();

pub fn learn(source: &[u8]) {
    is_quick_source(source);
}

fn is_quick_source(source: &[u8]) -> bool {
    if !always_ends_quickly(source) {
        return false;
    }
    let quick = &mut *QUICK.get().borrow_mut();
    if quick.sources.len() >= MOST_SCRIPTS {
        *quick = Quick::default();
    }
    if quick.sources.insert(quick.sources.hasher().hash_one(source)) {
        quick.digests.insert(sha1_smol::Sha1::from(source).digest().bytes());
    }
    true
}

/// `script` is the command's first argument.
pub fn is_quick(spec: &Spec, script: &[u8]) -> bool {
    let mut digest = [0; 20];
    match spec.name.as_str() {
        "eval" | "eval_ro" => is_quick_source(script),
        "evalsha" | "evalsha_ro" => {
            hex::decode_to_slice(script, &mut digest).is_ok()
                && QUICK.get().borrow().digests.contains(&digest)
        }
        _ => false,
    }
}
