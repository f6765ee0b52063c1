//! The command catalogue, and the pure steps from a command's arguments to a plan.
//! Knows nothing of the server beyond what `COMMAND` said.

mod args;
mod catalogue;
mod exceptions;
#[cfg(any(test, fuzzing))]
pub mod fixture;
mod growth;
mod keys;
mod plan;
mod request;
mod rule;
mod spec;
#[cfg(test)]
mod tests;
mod ttl;
mod wait;

pub use args::{Args, is_word, parse_integer};
pub use catalogue::{Catalogue, Entry};
pub use growth::{Demand, demand};
pub use keys::{Keys, among, find_keys, other_database, unsorted_option, walk_options};
pub use plan::{View, plan, refusal};
pub use request::{Request, Route, Wrappers};
pub use rule::{Answer, Effect, Expiry, Footprint, Growth, KeyRule, Kind, Shape, Sources};
pub use spec::{Find, Flags, KeySpec, KeyUse, Spec};
pub use ttl::TtlPolicy;
pub use wait::{stream_ids, timeout_ms};
