//! The module's entry points, and the guard that keeps panics away from C.
//!
//! The crate's `redis_module!` macro is not used: it fails to load on Redis 7.0.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use redis_module::raw;

use super::{Ctx, Global, context, global, log_warning, quirks, timer};
use crate::error::{Error, Result};

pub type RawContext = raw::RedisModuleCtx;

pub(super) const OK: c_int = raw::REDISMODULE_OK as c_int;
pub(super) const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// What a client is told when our own code failed.
pub const INTERNAL_ERROR: Error =
    Error::fixed("ERR the ns module failed on this command; the server log has the cause");

/// Earlier releases corrupt their heap when a filter changes the arguments of a script's call.
const OLDEST_SERVER: [u8; 3] = [7, 0, 8];

/// All of every entry point runs in this; `None` if `work` panicked.
#[inline(always)]
pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    global::note_lock_holder();
    contained(work)
}

/// Runs `work`; `None` if it panicked.
#[inline(always)]
pub fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

const CALLBACKS_PENDING: Error =
    Error::fixed("ERR a command still needs the module; try again, outside a transaction");

/// The callbacks that the server holds and would call even after an unload.
pub(super) fn pending_callbacks() -> &'static Cell<u64> {
    static PENDING: Global<Cell<u64>> = Global::new();
    PENDING.get()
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
    if quirks::release() < OLDEST_SERVER {
        log_warning("not loaded: the module needs Redis 7.0.8 or later, or Valkey");
        return ERR;
    }
    if argc > 0 {
        log_warning("not loaded: the module takes no arguments; use the ns.* settings");
        return ERR;
    }
    // SAFETY: the context lives until we return.
    let ctx = unsafe { Ctx::from_raw(raw_ctx) };
    let outcome = guarded(|| {
        context::open_background(ctx);
        quirks::declare_options(ctx);
        timer::open().and_then(|()| start(ctx))
    });
    conclude("not loaded", outcome, false)
}

pub fn unload(stop: fn() -> Result<()>) -> c_int {
    conclude(
        "not unloaded",
        guarded(|| if pending_callbacks().get() == 0 { stop() } else { Err(CALLBACKS_PENDING) }),
        true,
    )
}

fn conclude(failure: &str, outcome: Option<Result<()>>, unloading: bool) -> c_int {
    let outcome = outcome.unwrap_or(Err(INTERNAL_ERROR));
    if let Err(error) = &outcome {
        log_warning(&format!("{failure}: {}", error.reason()));
    }
    if outcome.is_ok() == unloading {
        // The library may stay mapped, and the next load must not meet this one's state.
        guarded(|| {
            timer::close();
            super::watchdog::close();
            super::lookahead::close();
            context::close_background();
            global::forget_all();
        });
    }
    if outcome.is_ok() { OK } else { ERR }
}
