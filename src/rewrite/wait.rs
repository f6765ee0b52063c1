//! How long a blocking command waits. The server has checked the arguments by the time we ask.

use std::ops::Range;

use super::args::{Args, parse_integer};
use super::keys::walk_stream_options;
use super::rule::Wait;

/// In milliseconds, where 0 is for ever; `None` if the command does not wait.
pub fn timeout_ms(wait: Wait, args: &(impl Args + ?Sized)) -> Option<i64> {
    let seconds = match wait {
        Wait::FirstArgument => args.at(1),
        Wait::LastArgument => args.at(args.count() - 1),
        Wait::BlockOption => {
            let mut timeout_at = None;
            walk_stream_options(args, |at| timeout_at = Some(at));
            return parse_integer(args.at(timeout_at.filter(|&at| at < args.count())?));
        }
    };
    let text = str::from_utf8(seconds).ok()?;
    // The server's parser also takes hexadecimal.
    let hexadecimal =
        || u32::from_str_radix(text.to_ascii_lowercase().strip_prefix("0x")?, 16).ok().map(f64::from);
    let seconds = text.parse::<f64>().ok().or_else(hexadecimal)?;
    Some((seconds * 1000.0).ceil() as i64)
}

/// The positions of the IDs of `XREAD`. The key of each stands as many places before it as there are IDs.
pub fn stream_ids(args: &(impl Args + ?Sized)) -> Range<usize> {
    let streams = args.count().saturating_sub(walk_stream_options(args, |_| {}) + 1) / 2;
    args.count() - streams..args.count()
}
