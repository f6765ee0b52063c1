//! Stops shadow writes well before they could push a production key out of memory.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::cgroup;
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global};
use crate::{settings, spaces};

const OVER: Error = Error::fixed(
    "OOM this shadow write would pass ns.shadow-watermark; wait for TTLs, or run NS.LOADTEST PURGE",
);

const TOO_MANY_SCRIPTS: Error = Error::fixed(
    "OOM shadow scripts have used up their share of memory; pass values as arguments, and run SCRIPT FLUSH",
);

/// Once stopped, writes go on when memory is back under this share of the watermark.
const RELEASE: f64 = 0.95;

/// The all-clear is given when memory has stayed down this long.
const CALM: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Watermark {
    /// In bytes: `maxmemory`, or what the container or the machine has.
    limit: Cell<f64>,
    /// `ns.shadow-watermark`, as a share of that.
    mark: Cell<f64>,
    has_maxmemory: Cell<bool>,
    above: Cell<bool>,
    /// While the alert stands: when memory was last seen above.
    alerted: Cell<Option<Instant>>,
    /// The keys that had been dropped at the last word of that, and when it was.
    dropped: Cell<u64>,
    reported: Cell<Option<Instant>>,
}

static WATERMARK: Global<Watermark> = Global::new();

pub fn refresh_limit() {
    let watermark = WATERMARK.get();
    let [maxmemory, machine] =
        Ctx::background().info_numbers(c"memory", [c"maxmemory", c"total_system_memory"]);
    let limit =
        if maxmemory > 0 { maxmemory } else { cgroup::memory_limit().unwrap_or(u64::MAX).min(machine) };
    watermark.limit.set(limit.max(1) as f64);
    watermark.has_maxmemory.set(maxmemory > 0);
    watermark.mark.set(settings::get().shadow_watermark.get() as f64 * 0.01);
    watermark.above.set(false);
}

/// Memory in use, as a share of the limit.
#[inline]
pub fn used() -> f64 {
    let watermark = WATERMARK.get();
    match watermark.has_maxmemory.get() {
        true => host::memory_ratio(),
        false => host::used_memory().unwrap_or(0) as f64 / watermark.limit.get(),
    }
}

#[inline]
fn mark() -> f64 {
    WATERMARK.get().mark.get()
}

/// Memory in use, and in use once `bytes` more are taken.
#[inline(always)]
fn levels(bytes: u64) -> (f64, f64) {
    let watermark = WATERMARK.get();
    let used = used();
    (used, used + bytes as f64 / watermark.limit.get())
}

#[inline(always)]
pub fn admit(bytes: u64) -> Result<()> {
    let mark = mark();
    if mark == 0.0 {
        return Ok(());
    }
    let (now, then) = levels(bytes);
    if then < mark && !WATERMARK.get().above.get() {
        return Ok(());
    }
    if observe(now, then) || then > mark { Err(OVER) } else { Ok(()) }
}

/// What was let in is cut off only halfway between the watermark and the limit.
#[inline]
pub fn admit_further(bytes: u64) -> Result<()> {
    if mark() == 0.0 {
        return Ok(());
    }
    let (now, then) = levels(bytes);
    observe(now, then);
    if then > f64::midpoint(mark(), 1.0) { Err(OVER) } else { Ok(()) }
}

/// No script can be taken out of the server's cache to make room, so the shadow's get a hundredth of the limit.
pub fn admit_script(bytes: u64) -> Result<()> {
    let held: u64 = spaces::shadow_roots().iter().map(|root| root.account.scripts.get()).sum();
    if mark() > 0.0 && (held + bytes) as f64 > WATERMARK.get().limit.get() / 100.0 {
        Err(TOO_MANY_SCRIPTS)
    } else {
        Ok(())
    }
}

/// Whether writes are stopped. One huge write, far below the watermark, does not stop the others.
#[inline(never)]
fn observe(now: f64, then: f64) -> bool {
    let watermark = WATERMARK.get();
    let above = mark() > 0.0 && now >= mark() * RELEASE && (then >= mark() || watermark.above.get());
    if !watermark.above.replace(above) && above && watermark.alerted.replace(Some(Instant::now())).is_none() {
        // Not from within the command, whose own client may be a subscriber.
        host::after(Duration::ZERO, move || announce("watermark", now));
    }
    above
}

pub fn is_above() -> bool {
    observe(used(), used())
}

pub fn tick() {
    report_dropped();
    // With `maxmemory`, that is done before each command.
    if !WATERMARK.get().has_maxmemory.get() && mark() > 0.0 && used() > f64::midpoint(mark(), 1.0) {
        spaces::close_hoarders(WATERMARK.get().limit.get() as u64, None);
    }
    let alerted = &WATERMARK.get().alerted;
    if mark() > 0.0 && is_above() {
        alerted.set(Some(Instant::now()));
    } else if alerted.get().is_some_and(|at| at.elapsed() >= CALM) {
        alerted.set(None);
        announce("running", used());
    }
}

fn report_dropped() {
    let watermark = WATERMARK.get();
    let total: u64 = spaces::shadow_roots().iter().map(|root| root.account.dropped.get()).sum();
    if total > watermark.dropped.get() && watermark.reported.get().is_none_or(|at| at.elapsed() >= CALM) {
        let keys = total - watermark.dropped.replace(total);
        watermark.reported.set(Some(Instant::now()));
        host::log_warning(&format!("dropped {keys} keys of test data to make room for production"));
        let alert = format!(r#"{{"event":"dropped","keys":{keys},"total":{total}}}"#);
        crate::channels::alert(&alert);
    }
}

fn announce(state: &str, used: f64) {
    let (percent, mark) = (used * 100.0, settings::get().shadow_watermark.get());
    let outcome = if state == "watermark" {
        "reached the shadow watermark; shadow writes stop"
    } else {
        "is back under the shadow watermark"
    };
    host::log_warning(&format!("memory ({percent:.1}%) {outcome} (ns.shadow-watermark {mark})"));
    let alert = format!(
        r#"{{"event":"watermark","state":"{state}","used_percent":{percent:.1},"watermark":{mark}}}"#
    );
    crate::channels::alert(&alert);
}
