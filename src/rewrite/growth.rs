//! How much a write asks for, as far as its arguments tell.

use super::args::{Args, parse_integer};
use super::keys::among;
use super::rule::Growth;
use super::spec::Spec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// The bytes of all arguments.
    pub payload: u64,
    /// The length to which it stretches a string.
    pub extent: u64,
}

#[inline(always)]
pub fn demand(spec: &Spec, args: &(impl Args + ?Sized)) -> Demand {
    let number = |text: &[u8]| parse_integer(text).and_then(|number| u64::try_from(number).ok()).unwrap_or(0);
    let extent = match spec.rule.growth {
        Growth::SetBit => number(args.at(2)) / 8 + 1,
        Growth::SetRange if args.at(3).is_empty() => 0,
        Growth::SetRange => number(args.at(2)) + args.at(3).len() as u64,
        Growth::BitField => (2..args.count().saturating_sub(2))
            .filter(|&at| among(args.at(at), &["set", "incrby"]))
            .map(|at| {
                let width = number(args.at(at + 1).get(1..).unwrap_or_default()).min(64);
                let offset = args.at(at + 2);
                let bits = offset
                    .strip_prefix(b"#")
                    .map_or_else(|| number(offset), |field| number(field).saturating_mul(width));
                bits / 8 + 9
            })
            .max()
            .unwrap_or(0),
        _ => 0,
    };
    // The cap keeps later sums from overflowing, and is far past what any server holds.
    Demand {
        payload: (1..args.count()).map(|at| args.at(at).len() as u64).sum(),
        extent: extent.min(1 << 48),
    }
}
