//! The module's entry points, and the guard that keeps panics away from C.
//!
//! The crate's `redis_module!` macro is not used: it fails to load on Redis 7.0.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use redis_module::raw;

use super::{Ctx, context, global, log_warning};
use crate::error::{Error, Result};

pub type RawContext = raw::RedisModuleCtx;

pub(super) const OK: c_int = raw::REDISMODULE_OK as c_int;
pub(super) const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// What a client is told when our own code failed.
pub const INTERNAL_ERROR: Error =
    Error::fixed("ERR the ns module failed on this command; the server log has the cause");

/// The first release with every API function that is used without a test.
const OLDEST_SERVER: c_int = 0x07_00_06;

// The server's allocator, so that `used_memory` counts what the module holds.
#[cfg(not(any(test, fuzzing)))]
#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;

/// Runs `work`; `None` if it panicked.
#[inline]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Exports the two functions that the server looks for.
macro_rules! export {
    ($load:path, $unload:path) => {
        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnLoad")]
        unsafe extern "C" fn on_load(
            ctx: *mut $crate::host::entry::RawContext,
            _argv: *mut std::ffi::c_void,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: the server passes the context of this load.
            unsafe { $crate::host::entry::load(ctx, argc, $load) }
        }

        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnUnload")]
        extern "C" fn on_unload(_ctx: *mut $crate::host::entry::RawContext) -> std::ffi::c_int {
            $crate::host::entry::unload($unload)
        }
    };
}
pub(crate) use export;

/// # Safety
/// `raw_ctx` must be the context that the server passed to `RedisModule_OnLoad`.
pub unsafe fn load(raw_ctx: *mut RawContext, argc: c_int, start: fn(Ctx) -> Result<()>) -> c_int {
    // SAFETY: the caller vouches for the context. Nothing allocates before this call.
    if unsafe { raw::Export_RedisModule_Init(raw_ctx, c"ns".as_ptr(), 1, 1) } != OK {
        return ERR;
    }
    panic::set_hook(Box::new(|panic| log_warning(&format!("internal error: {panic}"))));
    // SAFETY: the function takes no arguments, and is absent before Redis 6.0.9.
    let version = unsafe { { raw::RedisModule_GetServerVersion }.map_or(0, |get| get()) };
    if version < OLDEST_SERVER {
        log_warning("not loaded: the module needs Redis 7.0.6 or later, or Valkey");
        return ERR;
    }
    if argc > 0 {
        log_warning("not loaded: the module takes no arguments; use the ns.* settings");
        return ERR;
    }
    // SAFETY: the context lives until we return.
    let ctx = unsafe { Ctx::from_raw(raw_ctx) };
    context::open_background(ctx);
    super::valkey::detect(ctx);
    conclude("not loaded", guarded(|| start(ctx)), false)
}

pub fn unload(stop: fn() -> Result<()>) -> c_int {
    conclude("not unloaded", guarded(stop), true)
}

fn conclude(failure: &str, outcome: Option<Result<()>>, unloading: bool) -> c_int {
    let outcome = outcome.unwrap_or(Err(INTERNAL_ERROR));
    if let Err(error) = &outcome {
        log_warning(&format!("{failure}: {}", error.reason()));
    }
    if outcome.is_ok() == unloading {
        // The library may stay mapped, and the next load must not meet this one's state.
        context::close_background();
        global::forget_all();
    }
    if outcome.is_ok() { OK } else { ERR }
}
