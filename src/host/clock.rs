//! Clocks for measuring work, in nanoseconds.

#[cfg(not(target_os = "linux"))]
use libc::CLOCK_MONOTONIC as COARSE;
#[cfg(target_os = "linux")]
use libc::CLOCK_MONOTONIC_COARSE as COARSE;

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline(always)]
pub fn elapsed() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// [`elapsed`] as of some milliseconds ago, at a fraction of the cost.
#[inline(always)]
pub fn roughly_elapsed() -> u64 {
    read(COARSE)
}

/// The time for which this thread has had a processor. Costs a system call.
pub fn thread_cpu() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}
