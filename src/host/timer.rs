//! Running something later, from the event loop.

use std::ffi::c_void;
use std::time::Duration;

use redis_module::raw;

use super::Ctx;
use super::entry::guarded;

type Job = Box<dyn FnOnce()>;

/// Runs `job` after `delay`, outside any command or script.
pub fn after(delay: Duration, job: impl FnOnce() + 'static) {
    extern "C" fn fire(_ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
        // SAFETY: `data` is the box below, and a timer fires once.
        guarded(unsafe { Box::from_raw(data.cast::<Job>()) });
    }
    let data: *mut Job = Box::into_raw(Box::new(Box::new(job)));
    // SAFETY: a live context; the server does not unload a module that holds a timer.
    unsafe {
        api!(RedisModule_CreateTimer)(
            Ctx::background().raw(),
            delay.as_millis() as i64,
            Some(fire),
            data.cast(),
        )
    };
}

/// Has the event loop run `job` in its next round. May be called from any thread.
pub fn wake_main_thread(job: &'static fn()) {
    extern "C" fn woken(data: *mut c_void) {
        // SAFETY: `data` is the static reference below.
        let job = unsafe { *data.cast::<fn()>() };
        // This callback also runs in the middle of a slow script. A timer does not.
        guarded(|| after(Duration::ZERO, job));
    }
    // SAFETY: this function of the API may be called without the server's lock.
    unsafe { api!(RedisModule_EventLoopAddOneShot)(Some(woken), std::ptr::from_ref(job).cast_mut().cast()) };
}
