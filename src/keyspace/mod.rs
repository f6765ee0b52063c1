//! Finding keys: the index of a namespace's names, and the scan of the server that fills it.

mod index;
mod names;
mod scan;
mod seen;
mod segments;

pub use index::{Coverage, Index};
pub use names::{Drain, Names, is_before};
pub use scan::{Databases, Scan, databases, databases_changed, epoch, scan_step};
pub use seen::Seen;
pub use segments::Segments;
