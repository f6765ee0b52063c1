//! Notices a script that has run past `busy-reply-threshold`.
//!
//! From then on the server serves descriptors beside the script, but no timers of its own. So the
//! watchdog is a timer that is a descriptor.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::ptr;

use redis_module::raw;

use super::entry::{OK, guarded};
use super::{Global, log_warning, script_is_slow};

const READABLE: c_int = raw::REDISMODULE_EVENTLOOP_READABLE as c_int;

#[derive(Default)]
struct Watchdog {
    timer: RefCell<Option<File>>,
    on_slow_script: Cell<Option<fn()>>,
}

static WATCHDOG: Global<Watchdog> = Global::new();

/// Calls `on_slow_script` when any script reaches the threshold, and ten times a second while it runs on.
pub fn watch_scripts(on_slow_script: fn()) {
    extern "C" fn fire(_fd: c_int, _data: *mut c_void, _mask: c_int) {
        guarded(|| {
            let watchdog = WATCHDOG.get();
            _ = watchdog.timer.borrow().as_ref().map(|mut timer| timer.read(&mut [0; 8]));
            watchdog.on_slow_script.get().filter(|_| script_is_slow()).inspect(|report| report());
        });
    }
    // SAFETY: an open descriptor, which `close` takes out of the event loop before it is closed.
    let timer = timer().filter(|timer| unsafe {
        api!(RedisModule_EventLoopAdd)(timer.as_raw_fd(), READABLE, Some(fire), ptr::null_mut()) == OK
    });
    if timer.is_none() {
        log_warning("no timer descriptor: a namespace's endless script will need SCRIPT KILL");
    }
    WATCHDOG.get().timer.replace(timer);
    WATCHDOG.get().on_slow_script.set(Some(on_slow_script));
}

/// At an unload.
pub(super) fn close() {
    if let Some(timer) = WATCHDOG.get().timer.take() {
        // SAFETY: the descriptor of `watch_scripts`.
        unsafe { api!(RedisModule_EventLoopDel)(timer.as_raw_fd(), READABLE) };
    }
}

#[cfg(target_os = "linux")]
fn timer() -> Option<File> {
    use std::os::fd::FromRawFd;
    let period = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    let times = libc::itimerspec { it_interval: period, it_value: period };
    // SAFETY: a new descriptor, which the file then owns.
    unsafe {
        let fd = libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_NONBLOCK | libc::TFD_CLOEXEC);
        let timer = (fd >= 0).then(|| File::from_raw_fd(fd))?;
        (libc::timerfd_settime(fd, 0, &times, ptr::null_mut()) == 0).then_some(timer)
    }
}

#[cfg(not(target_os = "linux"))]
fn timer() -> Option<File> {
    None
}
