//! The module's commands that the filter hands work to: those that the server cannot run by itself.

mod data;
mod handler;
mod names;
mod script;
mod wait;

pub use handler::{Refusal, Relay};
