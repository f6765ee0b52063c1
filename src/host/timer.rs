//! Running something later, from the event loop. Nothing here outlives the module.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use redis_module::raw;

use super::entry::{OK, guarded};
use super::{Ctx, Global};
use crate::error::{Error, Result, error};

type Job = Box<dyn FnOnce()>;

/// The server's id for each pending timer, by the address of its job.
static TIMERS: Global<RefCell<HashMap<usize, u64>>> = Global::new();

/// Runs `job` after `delay`, outside any command or script.
pub fn after(delay: Duration, job: impl FnOnce() + 'static) {
    extern "C" fn fire(_ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
        guarded(|| {
            TIMERS.get().borrow_mut().remove(&data.addr());
            // SAFETY: `data` is the box below, and a timer fires once.
            (unsafe { Box::from_raw(data.cast::<Job>()) })()
        });
    }
    let data: *mut Job = Box::into_raw(Box::new(Box::new(job)));
    // SAFETY: a live context; the server does not unload a module that holds a timer.
    let id = unsafe {
        api!(RedisModule_CreateTimer)(
            Ctx::background().raw(),
            delay.as_millis() as i64,
            Some(fire),
            data.cast(),
        )
    };
    TIMERS.get().borrow_mut().insert(data.addr(), id);
}

/// A socket that the event loop watches. The API's one-shot callbacks would not do: they cannot be
/// taken back, and would run after an unload.
struct Bell {
    ringer: UnixStream,
    ear: UnixStream,
    jobs: Vec<&'static fn()>,
}

static BELL: Mutex<Option<Bell>> = Mutex::new(None);

fn bell() -> MutexGuard<'static, Option<Bell>> {
    BELL.lock().unwrap_or_else(PoisonError::into_inner)
}

const READABLE: c_int = raw::REDISMODULE_EVENTLOOP_READABLE as c_int;

/// Has the event loop run `job` in its next round. May be called from any thread.
pub fn wake_main_thread(job: &'static fn()) {
    if let Some(bell) = &mut *bell() {
        bell.jobs.push(job);
        // A full socket is readable already.
        _ = bell.ringer.write(&[0]);
    }
}

pub(super) fn open() -> Result<()> {
    extern "C" fn woken(_fd: c_int, _data: *mut c_void, _mask: c_int) {
        guarded(|| {
            let jobs = bell().as_mut().map(|bell| {
                _ = bell.ear.read(&mut [0; 256]);
                std::mem::take(&mut bell.jobs)
            });
            // This callback also runs in the middle of a slow script. A timer does not.
            jobs.into_iter().flatten().for_each(|&job| after(Duration::ZERO, job));
        });
    }
    let (ringer, ear) = UnixStream::pair()
        .and_then(|pair| pair.0.set_nonblocking(true).and(pair.1.set_nonblocking(true)).map(|()| pair))
        .map_err(|cause| error!("ERR cannot open a socket pair: {cause}"))?;
    // SAFETY: an open descriptor, which `close` takes out of the event loop before it is closed.
    if unsafe { api!(RedisModule_EventLoopAdd)(ear.as_raw_fd(), READABLE, Some(woken), std::ptr::null_mut()) }
        != OK
    {
        return Err(Error::fixed("ERR the server's event loop is full; raise maxclients"));
    }
    *bell() = Some(Bell { ringer, ear, jobs: Vec::new() });
    Ok(())
}

/// At an unload, and after a load that failed.
pub(super) fn close() {
    if let Some(bell) = bell().take() {
        // SAFETY: the descriptor of `open`.
        unsafe { api!(RedisModule_EventLoopDel)(bell.ear.as_raw_fd(), READABLE) };
    }
    for id in TIMERS.get().take().into_values() {
        // SAFETY: a live context; the server looks the id up.
        unsafe { api!(RedisModule_StopTimer)(Ctx::background().raw(), id, std::ptr::null_mut()) };
    }
}
