//! Load tests on the production server: test data that expires, stays within a budget, and never
//! changes a production key.

mod cgroup;
mod commands;
pub mod readthrough;
mod status;
mod watermark;

use std::cell::Cell;

pub use commands::SUBCOMMANDS;
pub use status::Status;

use crate::error::{Error, Result, error, quoted};
use crate::host::{Event, Global};
use crate::usage::Need;
use crate::{cluster, tenants};

const PAUSED: Error = Error::fixed("ERR shadow writes are paused; NS.LOADTEST RESUME lets them go on");

#[derive(Default)]
struct Counters {
    writes: Cell<u64>,
    refused: Cell<u64>,
    copies: Cell<u64>,
}

static COUNTERS: Global<Counters> = Global::new();

pub fn load() {
    cluster::serve::<commands::Purge>();
    cluster::serve::<status::AskStatus>();
    watermark::refresh_limit();
}

pub fn on_server_event(event: &Event) {
    match event {
        Event::Tick => watermark::tick(),
        Event::Configured(b"maxmemory" | b"ns.shadow-watermark") => watermark::refresh_limit(),
        _ => {}
    }
}

/// The verdict on a write, or on a whole transaction. `peak` is the most memory that it may take.
#[inline(always)]
pub fn admit(need: Need, peak: u64) -> Result<()> {
    let verdict = match need.grows {
        _ if tenants::shadow_is_paused() => Err(PAUSED),
        false => Ok(()),
        true => watermark::admit(peak),
    };
    verdict.map_err(refuse)
}

/// The verdict on a write in a script or transaction that was let in.
#[inline]
pub fn admit_further(need: Need, peak: u64) -> Result<()> {
    if need.grows || need.may_grow { watermark::admit_further(peak).map_err(refuse) } else { Ok(()) }
}

/// The key is some application's own.
#[cold]
pub fn refuse_foreign(key: &[u8]) -> Error {
    refuse(error!(
        "NOPERM {} has no TTL or was not written by a load test, so it is not test data; choose another ns.shadow-prefix",
        quoted(key)
    ))
}

fn refuse(error: Error) -> Error {
    COUNTERS.get().refused.update(|count| count + 1);
    error
}

/// Counts a write that is going ahead.
#[inline]
pub fn count_write() {
    COUNTERS.get().writes.update(|count| count + 1);
}

/// The verdict on a script that the shadow has not loaded before.
pub fn admit_script(bytes: u64) -> Result<()> {
    watermark::admit_script(bytes).map_err(refuse)
}
