//! Names, prefixes, slots and globs. Knows nothing of the server.

mod glob;
mod key;
mod layout;
mod login;
mod slot;

pub use glob::{Globs, matches};
pub use key::{Logical, Prefix, Stored};
pub use layout::{ALERT_CHANNEL, Layout, LayoutSettings};
pub use login::{Role, shadow_login};
pub use slot::slot_of;
