//! What each registered tenant and the shadow hold and do, and the limits on it.
//!
//! Keys are counted exactly, from keyspace events. Memory is estimated from a sample of fixed
//! size. A slow background survey checks both. No name of a key is kept for long.

mod account;
mod counts;
#[allow(dead_code, unused_imports)]
pub mod cpu;
pub mod expiry;
mod gauge;
mod ledger;
mod limits;
mod rate;
mod survey;
mod touch;

pub use account::{Account, Need};
pub use ledger::{
    Books, books, close, for_each_owner, on_server_event, open, shadow_total, shadow_total_if_counted,
};
pub use limits::Limits;
pub use survey::{measure, measure_namespace, surveyed};
pub use touch::{Change, Touch};
