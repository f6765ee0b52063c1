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
mod script;
mod spec;
#[cfg(test)]
mod tests;
mod ttl;
mod wait;

pub use args::{Args, is_word, parse_integer};
pub use catalogue::{Catalogue, Entry};
pub use growth::{Demand, demand};
pub use keys::{Keys, find_keys, other_database};
pub use plan::{Plan, View, Way, plan, refusal};
pub use request::{Request, Route};
pub use rule::{Answer, Effect, Expiry, Footprint, Growth, KeyRule, Kind, Shape, Sources};
pub use script::{always_ends_quickly, asks_the_acl};
pub use spec::{Find, Flags, KeySpec, KeyUse, Spec};
pub use ttl::{TtlEdit, TtlPolicy, ttl_edit};
pub use wait::{stream_ids, timeout_ms};
