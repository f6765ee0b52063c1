//! Whether a command runs, with which edits, and where. All of it is pure: it learns of the
//! namespace and its keys through [`World`], and is tested without a server.

mod case;
mod claim;
mod decide;
mod gain;
mod need;
pub mod overlay;
#[cfg(test)]
mod tests;
mod ttl;
mod write;

pub use case::{Case, Moment, World};
pub use claim::Claim;
pub use decide::{Run, Verdict, decide};
pub use gain::{Gain, gains_no_key, memory_gain};
pub use need::is_bounded;
pub use ttl::{Edit, Watched, after_relay};
pub use write::{Target, Write};
