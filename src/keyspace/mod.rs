//! One time-sliced scan, and the work that is built on it.

mod listing;
mod page;
mod removal;
mod scan;
mod seen;

pub use listing::{count, keys, random_key};
pub use page::scan_page;
pub use removal::{Removal, Removed};
pub use scan::{Databases, Scan, databases, databases_changed};
pub use seen::Seen;
