//! Namespaces. Each is one [`Space`] for as long as it exists, and owns its state.

pub mod foreign;
mod space;
mod table;

pub use space::{Space, SpaceId};
pub use table::{Standing, enrol, find, get, retire};
