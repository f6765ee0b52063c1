//! Settings that live in `redis.conf` and `CONFIG`.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_longlong, c_void};
use std::ops::RangeInclusive;

use redis_module::raw;

use super::entry::{ERR, INTERNAL_ERROR, OK, guarded};
use super::server::c_line;
use super::{Arg, Ctx, Str};
use crate::error::{Error, Result};

type Setter = Box<dyn Fn(&[u8]) -> Result<()>>;

pub enum Setting {
    /// Text that `CONFIG SET` may change; the closure checks and stores it.
    Text(&'static str, Setter),
    /// Text that is fixed at start.
    Fixed(&'static str, Setter),
    Number(i64, RangeInclusive<i64>, &'static Cell<i64>),
    Switch(bool, &'static Cell<bool>),
    /// A size, written as `maxmemory` is.
    Bytes(&'static Cell<i64>),
}

struct Text {
    current: RefCell<Str>,
    store: Setter,
}

extern "C" fn get_text(_name: *const c_char, data: *mut c_void) -> *mut raw::RedisModuleString {
    // SAFETY: `data` is the leaked `Text` of `register`. The server copies the string at once, and takes null for none.
    guarded(|| unsafe { &*data.cast::<Text>() }.current.borrow().arg().raw()).unwrap_or(std::ptr::null_mut())
}

extern "C" fn set_text(
    _name: *const c_char,
    value: *mut raw::RedisModuleString,
    data: *mut c_void,
    error: *mut *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: `data` is the leaked `Text` of `register`, and the value lives until we return.
    let (text, value) = unsafe { (&*data.cast::<Text>(), Arg::from_raw(value)) };
    let store = || (text.store)(value.bytes()).map(|()| drop(text.current.replace(Str::new(value.bytes()))));
    match guarded(store).unwrap_or(Err(INTERNAL_ERROR)) {
        Ok(()) => OK,
        Err(refusal) => {
            // SAFETY: the server gave us this slot, and releases the string.
            unsafe { *error = Str::new(refusal.reason().as_bytes()).into_raw() };
            ERR
        }
    }
}

extern "C" fn get_number(_name: *const c_char, data: *mut c_void) -> c_longlong {
    // SAFETY: `data` is the static cell of `register`.
    guarded(|| unsafe { &*data.cast::<Cell<i64>>() }.get()).unwrap_or(0)
}

extern "C" fn set_number(
    _name: *const c_char,
    value: c_longlong,
    data: *mut c_void,
    _error: *mut *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: `data` is the static cell of `register`.
    guarded(|| unsafe { &*data.cast::<Cell<i64>>() }.set(value)).map_or(ERR, |()| OK)
}

extern "C" fn get_switch(_name: *const c_char, data: *mut c_void) -> c_int {
    // SAFETY: `data` is the static cell of `register`.
    guarded(|| unsafe { &*data.cast::<Cell<bool>>() }.get().into()).unwrap_or(0)
}

extern "C" fn set_switch(
    _name: *const c_char,
    value: c_int,
    data: *mut c_void,
    _error: *mut *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: `data` is the static cell of `register`.
    guarded(|| unsafe { &*data.cast::<Cell<bool>>() }.set(value != 0)).map_or(ERR, |()| OK)
}

impl Ctx<'_> {
    /// A setting as `CONFIG GET` shows it; `None` if there is none, or `CONFIG` has been renamed.
    pub fn server_text(self, name: &[u8]) -> Option<Vec<u8>> {
        Some(self.call(c"CONFIG", &[b"GET", name]).ok()?.get().item(1)?.bytes().to_vec())
    }

    /// Registers the settings, and gives each its configured value or its default.
    pub fn load_settings(self, settings: Vec<(&CStr, Setting)>) -> Result<()> {
        let registered = settings.into_iter().all(|(name, setting)| self.register(name, setting) == OK);
        // SAFETY: the context of the load.
        if registered && unsafe { api!(RedisModule_LoadConfigs)(self.raw()) } == OK {
            Ok(())
        } else {
            Err(Error::fixed("ERR an ns.* setting is wrong; the line above says which"))
        }
    }

    fn register(self, name: &CStr, setting: Setting) -> c_int {
        let text = |default: &str, flags: u32, store: Setter| {
            let data = Box::into_raw(Box::new(Text { current: RefCell::new(Str::new(b"")), store }));
            // SAFETY: the server copies both C strings, and `data` is never freed.
            unsafe {
                api!(RedisModule_RegisterStringConfig)(
                    self.raw(),
                    name.as_ptr(),
                    c_line(default.as_bytes()).as_ptr(),
                    flags,
                    Some(get_text),
                    Some(set_text),
                    None,
                    data.cast(),
                )
            }
        };
        let number = |default: i64, flags: u32, range: RangeInclusive<i64>, cell: &'static Cell<i64>| {
            let data = std::ptr::from_ref(cell).cast_mut().cast();
            // SAFETY: the server copies the name, and the cell is static.
            unsafe {
                api!(RedisModule_RegisterNumericConfig)(
                    self.raw(),
                    name.as_ptr(),
                    default,
                    flags,
                    *range.start(),
                    *range.end(),
                    Some(get_number),
                    Some(set_number),
                    None,
                    data,
                )
            }
        };
        match setting {
            Setting::Text(default, store) => text(default, 0, store),
            Setting::Fixed(default, store) => text(default, raw::REDISMODULE_CONFIG_IMMUTABLE, store),
            Setting::Number(default, range, cell) => number(default, 0, range, cell),
            // SAFETY: the server copies the name, and the cell is static.
            Setting::Switch(default, cell) => unsafe {
                let data = std::ptr::from_ref(cell).cast_mut().cast();
                api!(RedisModule_RegisterBoolConfig)(
                    self.raw(),
                    name.as_ptr(),
                    default.into(),
                    0,
                    Some(get_switch),
                    Some(set_switch),
                    None,
                    data,
                )
            },
            Setting::Bytes(cell) => number(0, raw::REDISMODULE_CONFIG_MEMORY, 0..=i64::MAX, cell),
        }
    }
}
