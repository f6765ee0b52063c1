//! At a quota: whether a write that stores data leaves its namespace any larger.

use std::ffi::CStr;

use super::write::{Target, Write};
use crate::host::KeyType;
use crate::rewrite::{Args, Growth, Spec, among, demand, is_word, parse_integer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gain {
    None,
    /// Most likely none, or little. It may pass the quota by a margin.
    Little,
    Some,
}

/// Takes a write whose keys have been looked at. `size` measures one of them. `ask` runs a command on the
/// first with the argument at a position, and gives the number or the length of the text that it replies.
pub fn memory_gain(
    spec: &Spec,
    args: &(impl Args + ?Sized),
    write: &Write,
    size: impl Fn(&Target) -> u64,
    ask: impl Fn(&CStr, usize) -> Option<u64>,
) -> Gain {
    let (count, first) = (args.count(), write.targets.first().and_then(|key| key.state));
    let all_exist = write.targets.iter().all(|key| key.state.is_some());
    let length = first.filter(|state| state.kind == KeyType::String).map(|state| state.len);
    let fits = |at: usize, held: Option<u64>| {
        at < count && held.is_some_and(|held| args.at(at).len() as u64 <= held)
    };
    let held = |key: &Target| {
        key.state.map(|state| if state.kind == KeyType::String { state.len } else { size(key) })
    };
    let values_fit = |after_key| write.targets.iter().all(|key| fits(key.index + after_key, held(key)));
    let fields_fit = |from| {
        (from..count).step_by(2).all(|at| ask(c"HEXISTS", at) == Some(1) && fits(at + 1, ask(c"HSTRLEN", at)))
    };
    let find = |word| (2..count).find(|&at| is_word(args.at(at), word));
    let is_none = match spec.name.as_str() {
        "set" | "getset" | "mset" | "msetex" => values_fit(1),
        "setex" | "psetex" => values_fit(2),
        "setbit" | "setrange" | "bitfield" => length.is_some_and(|held| demand(spec, args).extent <= held),
        "incr" | "incrby" | "incrbyfloat" | "increx" | "decr" | "decrby" => length.is_some(),
        "hset" | "hmset" => fields_fit(2),
        "hincrby" | "hincrbyfloat" | "hsetnx" => ask(c"HEXISTS", 2) == Some(1),
        "lset" => fits(3, ask(c"LINDEX", 2)),
        "sadd" => (2..count).all(|at| ask(c"SISMEMBER", at) == Some(1)),
        "zincrby" => ask(c"ZSCORE", 3).is_some(),
        "zadd" | "geoadd" => {
            let options =
                (2..count).take_while(|&at| among(args.at(at), &["nx", "xx", "gt", "lt", "ch", "incr"]));
            let (from, width) = (2 + options.count(), if spec.name == "zadd" { 2 } else { 3 });
            find("xx").is_some_and(|at| at < from)
                || (from + width - 1..count).step_by(width).all(|at| ask(c"ZSCORE", at).is_some())
        }
        "setnx" | "msetnx" => all_exist,
        _ => spec.moves_element() && all_exist,
    };
    let is_little = || match spec.name.as_str() {
        _ if matches!(spec.rule.growth, Growth::From(_)) => all_exist && write.peak == 0,
        "set" => find(if all_exist { "nx" } else { "xx" }).is_some_and(|at| at > 2),
        "hsetex" => find("fields").is_some_and(|at| fields_fit(at + 2)),
        "pfadd" => all_exist,
        "lpushx" | "rpushx" => !all_exist,
        "restore" | "restore-asking" => values_fit(2),
        "xadd" => find("maxlen").zip(first).is_some_and(|(at, stream)| {
            let most = (at + 1..count).take(2).find_map(|at| parse_integer(args.at(at)));
            most.is_some_and(|most| most as u64 <= stream.len)
        }),
        _ => spec.rule.maintains || spec.moves_element(),
    };
    match () {
        () if is_none => Gain::None,
        () if is_little() => Gain::Little,
        () => Gain::Some,
    }
}

/// Whether a write that runs next, on keys that have been looked at, is sure to leave no more keys than there are.
pub fn gains_no_key(spec: &Spec, args: &(impl Args + ?Sized), write: &Write) -> bool {
    match spec.name.as_str() {
        "lpushx" | "rpushx" | "linsert" | "lset" => true,
        "set" => args.count() == 4 && is_word(args.at(3), "xx"),
        "zadd" | "geoadd" => is_word(args.at(2), "xx"),
        "xadd" => is_word(args.at(2), "nomkstream"),
        // The source is missing, or goes with its last element.
        _ => {
            spec.moves_element()
                && write.targets.first().is_some_and(|key| key.state.is_none_or(|source| source.len == 1))
        }
    }
}
