//! Stops shadow writes well before they could push a production key out of memory.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global};
use crate::namespace::ALERT_CHANNEL;
use crate::settings;

const OVER: Error = Error::fixed(
    "OOM this shadow write would pass ns.shadow-watermark; wait for TTLs, or run NS.LOADTEST PURGE",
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
    /// Without `maxmemory`, the server has no cheap figure. So we keep the last `used_memory`, and
    /// a bound on what shadow writes have added since.
    sampled: Cell<Option<u64>>,
    added: Cell<u64>,
    above: Cell<bool>,
    /// While the alert stands: when memory was last seen above.
    alerted: Cell<Option<Instant>>,
}

static WATERMARK: Global<Watermark> = Global::new();

pub fn refresh_limit() {
    let watermark = WATERMARK.get();
    let [maxmemory, machine, used] =
        Ctx::background().info_numbers(c"memory", [c"maxmemory", c"total_system_memory", c"used_memory"]);
    let limit = if maxmemory > 0 { maxmemory } else { container_memory().unwrap_or(u64::MAX).min(machine) };
    watermark.limit.set(limit.max(1) as f64);
    watermark.sampled.set((maxmemory == 0).then_some(used));
    watermark.mark.set(settings::get().shadow_watermark.get() as f64 * 0.01);
    watermark.above.set(false);
}

fn container_memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map(|limits| limits.total_memory)
}

#[inline(never)]
fn resample() {
    let watermark = WATERMARK.get();
    if watermark.sampled.get().is_some() {
        let [used] = Ctx::background().info_numbers(c"memory", [c"used_memory"]);
        watermark.sampled.set(Some(used));
        watermark.added.set(0);
    }
}

/// Memory in use, as a share of the limit.
#[inline]
pub fn used() -> f64 {
    let watermark = WATERMARK.get();
    watermark
        .sampled
        .get()
        .map_or_else(host::memory_ratio, |used| (used + watermark.added.get()) as f64 / watermark.limit.get())
}

#[inline]
fn mark() -> f64 {
    WATERMARK.get().mark.get()
}

#[inline]
pub fn charge(bytes: u64) {
    let watermark = WATERMARK.get();
    if watermark.sampled.get().is_some() {
        watermark.added.update(|added| added + bytes);
    }
}

/// Memory in use, and in use once `bytes` more are taken.
#[inline(always)]
fn levels(bytes: u64) -> (f64, f64) {
    let watermark = WATERMARK.get();
    if watermark.added.get() as f64 > watermark.limit.get() * 0.002 {
        resample();
    }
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
    resample();
    observe(used(), used())
}

pub fn tick() {
    let alerted = &WATERMARK.get().alerted;
    if mark() > 0.0 && is_above() {
        alerted.set(Some(Instant::now()));
    } else if alerted.get().is_some_and(|at| at.elapsed() >= CALM) {
        alerted.set(None);
        announce("running", used());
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
    Ctx::background().publish(ALERT_CHANNEL, alert.as_bytes());
}
