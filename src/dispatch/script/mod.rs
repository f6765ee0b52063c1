//! Scripts and functions in a namespace.
//!
//! A script sees logical `KEYS`. Each of its calls passes the filter, is rewritten there, and is then
//! checked against the caller's ACL. The registry's ACLs accept the logical keys themselves. Others
//! may not, so there the relay runs the script unchecked, and the filter makes that check.

pub mod calls;
pub mod deadline;
pub mod scope;
pub mod source;
