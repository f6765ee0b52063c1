//! What a write needs of a production key that shows through one of its keys.

use std::ffi::CStr;

use crate::host::{KeyState, KeyType};
use crate::rewrite::{Args, Expiry, KeyUse, Spec, is_word, parse_integer};

/// A key with more elements or bytes than this takes too long to copy in one piece.
pub const LARGE_ELEMENTS: u64 = 5000;
pub const LARGE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lay {
    Copy,
    /// Only that it exists, with its TTL, and is a string or not. A tiny key will do.
    StandIn {
        is_string: bool,
    },
}

pub fn lay(spec: &Spec, args: &(impl Args + ?Sized), usage: KeyUse, production: KeyState) -> Lay {
    let is_string = production.kind == KeyType::String;
    let wants_value = match spec.rule.expiry {
        Expiry::InOptions => {
            (3..args.count()).any(|at| is_word(args.at(at), "get") || starts_condition(args.at(at)))
        }
        // It removes the key.
        Expiry::Expire { .. }
            if args.count() == 3 && parse_integer(args.at(2)).is_some_and(|ttl| ttl <= 0) =>
        {
            false
        }
        _ => {
            usage.intersects(KeyUse::RW | KeyUse::ACCESS)
                || (usage.contains(KeyUse::RM) && !spec.rule.removes)
        }
    };
    match expected_type(spec) {
        // It will fail on the type, so the stand-in must not have the one that it expects.
        Some(expected) if wants_value && expected != production.kind => {
            Lay::StandIn { is_string: expected != KeyType::String }
        }
        _ if wants_value => Lay::Copy,
        _ => Lay::StandIn { is_string },
    }
}

/// `IFEQ` and its kin.
fn starts_condition(word: &[u8]) -> bool {
    word.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(b"if"))
}

fn expected_type(spec: &Spec) -> Option<KeyType> {
    spec.categories.iter().find_map(|category| match category.as_str() {
        "string" | "bitmap" | "hyperloglog" => Some(KeyType::String),
        "list" => Some(KeyType::List),
        "hash" => Some(KeyType::Hash),
        "set" => Some(KeyType::Set),
        "sortedset" | "geo" => Some(KeyType::SortedSet),
        "stream" => Some(KeyType::Stream),
        _ => None,
    })
}

pub fn is_large(state: KeyState, bytes: u64) -> bool {
    bytes > LARGE_BYTES || (state.kind != KeyType::String && state.len > LARGE_ELEMENTS)
}

/// Whether a write to this one key would change nothing, and so reply 0. It tells of the common ones, to
/// spare a large key its copy. `has` asks whether the key holds the argument at a position.
pub fn changes_nothing(
    spec: &Spec,
    args: &(impl Args + ?Sized),
    production: KeyState,
    has: impl Fn(&CStr, usize) -> bool,
) -> bool {
    let all = |question, wanted| (2..args.count()).all(|at| has(question, at) == wanted);
    match (spec.name.as_str(), production.kind) {
        ("sadd", KeyType::Set) => all(c"SISMEMBER", true),
        ("srem", KeyType::Set) => all(c"SISMEMBER", false),
        ("hdel", KeyType::Hash) => all(c"HEXISTS", false),
        ("hsetnx", KeyType::Hash) => has(c"HEXISTS", 2),
        ("zrem", KeyType::SortedSet) => all(c"ZSCORE", false),
        ("persist", _) => production.deadline.is_none(),
        ("setnx", _) => true,
        _ => false,
    }
}
