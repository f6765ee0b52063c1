//! Client-side caching under logical names.
//!
//! The server's own tracking is on for such a connection too, as `OPTIN` with no key ever opted in.
//! That keeps the connection out of I/O threads, holds its redirection, and tells it of the
//! server's flushes. Which keys it has read is in a table of ours, fed by the filter and by key events.
//!
//! A missed invalidation is a wrong result, and a needless one is not. Each doubt is settled that way.

mod by_prefix;
mod changes;
mod commands;
mod options;
mod table;
mod tracker;
mod trackers;

pub use changes::{
    end_round, expect_change, flushed, invalidate_everything, learn_read_through, note_keys, read_limit,
    server_flushed, tick,
};
pub use commands::{begin_command, broadcasts_to, caching_reply, configure, describe, native_words};
pub use tracker::Step;
pub use trackers::{close_all, figures, forget, is_in_use, shadow_bytes, tracks_in};
