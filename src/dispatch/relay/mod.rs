//! The module's commands that the filter hands work to: those that the server cannot run by itself.

mod attempt;
mod data;
mod handler;
mod large;
mod names;
mod overlay;
mod script;
mod wait;

pub use handler::{Refusal, Relay};
