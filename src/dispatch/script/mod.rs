//! Scripts and functions in a namespace.
//!
//! A script sees logical `KEYS`, which the caller's ACL would reject, so it runs with no user. Each
//! of its calls passes the filter, is rewritten there, and is then checked against that ACL.

mod quick;
mod run;
mod scope;

pub use quick::learn;
pub use run::{read_threshold, run};
pub use scope::{BUSY, intercept, is_running};
