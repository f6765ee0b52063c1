//! Scripts and functions in a namespace.
//!
//! A script sees logical `KEYS`. Each of its calls passes the filter, is rewritten there, and is then
//! checked against the caller's ACL. The registry's ACLs accept the logical keys themselves. Others
//! may not, so there the relay runs the script unchecked, and the filter makes that check.

mod in_place;
mod known;
mod run;
mod scope;

pub use in_place::{may_be_put_off, note_pause, tick, try_in_place};
pub use known::learn;
pub use run::{read_threshold, run};
pub use scope::{BUSY, has_scope, intercept};
