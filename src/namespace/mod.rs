//! Names, prefixes, slots and globs. Knows nothing of the server.

mod glob;
mod key;
mod layout;
mod login;
mod slot;

pub use glob::{Globs, matches};
pub use key::{Logical, Prefix};
pub use layout::{ALERT_CHANNEL, Aside, Layout, LayoutSettings, RESERVED};
pub use login::{Role, run_login, shadow_login};
pub use slot::{SLOTS, slot_of, tag_for};
