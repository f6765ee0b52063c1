//! Workarounds for single releases, each beside its reason. Dropping a release deletes its file.
//!
//! `host::quirks` says which of them the running server needs.

pub mod redis70;
pub mod redis72;
pub mod valkey;
