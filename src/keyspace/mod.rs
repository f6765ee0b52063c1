//! Finding keys: the index of a namespace's names, and the scan of the server that fills it.

mod copy;
mod index;
mod names;
mod rebuild;
mod scan;
mod seen;
mod segments;

pub use copy::{COPY_REMOVED, copy_in_slices};
pub use index::{Arrivals, Coverage, Index};
pub use names::{Drain, Names, is_before};
pub use rebuild::{Rebuild, Sink};
pub use scan::{Databases, Scan, databases, databases_changed, epoch, scan_step};
pub use seen::Seen;
pub use segments::Segments;
