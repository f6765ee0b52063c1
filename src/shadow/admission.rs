//! Whether test traffic may write at all, and the count of what it does.

use std::cell::Cell;

use super::watermark;
use crate::error::{Error, Result, error, quoted};
use crate::host::Global;
use crate::spaces::{ShadowCounters, Space};
use crate::tenants;
use crate::usage::Need;

const PAUSED: Error = Error::fixed("ERR shadow writes are paused; NS.LOADTEST RESUME lets them go on");

/// Of all test traffic.
pub(super) static COUNTERS: Global<ShadowCounters> = Global::new();

#[inline(always)]
fn count(space: &Space, counter: impl Fn(&ShadowCounters) -> &Cell<u64>) {
    counter(COUNTERS.get()).update(|count| count + 1);
    if let Some(run) = &space.run {
        counter(&run.counters).update(|count| count + 1);
    }
}

#[inline(always)]
pub fn is_paused(space: &Space) -> bool {
    tenants::shadow_is_paused() || space.run.as_ref().is_some_and(|run| run.paused.get())
}

/// The verdict on a write, or on a whole transaction. `peak` is the most memory that it may take.
#[inline(always)]
pub fn admit(space: &Space, need: Need, peak: u64) -> Result<()> {
    let verdict = match need.grows {
        _ if is_paused(space) => Err(PAUSED),
        false => Ok(()),
        true => watermark::admit(peak),
    };
    verdict.map_err(|error| refuse(space, error))
}

/// The verdict on a write in a script or transaction that was let in.
#[inline]
pub fn admit_further(space: &Space, need: Need, peak: u64) -> Result<()> {
    if need.grows || need.may_grow {
        watermark::admit_further(peak).map_err(|error| refuse(space, error))
    } else {
        Ok(())
    }
}

/// The verdict on a script that the shadow has not loaded before.
pub fn admit_script(space: &Space, bytes: u64) -> Result<()> {
    watermark::admit_script(bytes).map_err(|error| refuse(space, error))
}

/// The key is some application's own.
#[cold]
pub fn refuse_foreign(space: &Space, key: &[u8]) -> Error {
    let error = error!(
        "NOPERM {} has no TTL or was not written by a load test, so it is not test data; choose another ns.shadow-prefix",
        quoted(key)
    );
    refuse(space, error)
}

#[cold]
pub fn refuse(space: &Space, error: Error) -> Error {
    count(space, |counters| &counters.refused);
    error
}

/// Counts a write that is going ahead.
#[inline(always)]
pub fn count_write(space: &Space) {
    count(space, |counters| &counters.writes);
}

pub fn count_copy(space: &Space) {
    count(space, |counters| &counters.copies);
}
