//! The module's sections of `INFO`. The server puts `ns_` before every section and field.

use std::ffi::{CStr, c_int};

use redis_module::raw;

use super::Ctx;
use super::entry::{OK, guarded};
use super::server::c_line;

pub trait InfoSource {
    fn describe(info: &Info);
}

pub struct Info(*mut raw::RedisModuleInfoCtx);

impl Ctx<'_> {
    pub fn provide_info<S: InfoSource>(self) {
        extern "C" fn enter<S: InfoSource>(info: *mut raw::RedisModuleInfoCtx, for_crash_report: c_int) {
            if for_crash_report == 0 {
                guarded(|| S::describe(&Info(info)));
            }
        }
        // SAFETY: a live context.
        unsafe { api!(RedisModule_RegisterInfoFunc)(self.raw(), Some(enter::<S>)) };
    }
}

impl Info {
    /// Starts a section; false if it was not asked for.
    pub fn section(&self, name: &CStr) -> bool {
        // SAFETY: a live context, and a C string that the server copies.
        unsafe { api!(RedisModule_InfoAddSection)(self.0, name.as_ptr()) == OK }
    }

    pub fn field(&self, name: &str, value: impl std::fmt::Display) {
        let (name, value) = (c_line(name.as_bytes()), c_line(value.to_string().as_bytes()));
        // SAFETY: a live context, and C strings that the server copies.
        unsafe { api!(RedisModule_InfoAddFieldCString)(self.0, name.as_ptr(), value.as_ptr()) };
    }
}
