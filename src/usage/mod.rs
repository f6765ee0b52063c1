//! What each namespace holds and does, and the limits on it.
//!
//! Keys are counted by the namespace's index. Memory is estimated from a sample of fixed size.

mod account;
pub mod cpu;
pub mod expiry;
mod gauge;
mod limits;
mod measure;
mod meter;
mod need;
mod rate;
mod tally;
mod touch;

pub use account::{Account, Measured, read_server_policy};
pub use limits::{Limits, Policy, read_size};
pub use measure::measure;
pub use need::{Need, Shortage, When};
pub use tally::Tally;
pub use touch::{Change, Touch};
