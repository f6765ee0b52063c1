//! Facts about the server as a whole, and its log.

use std::ffi::{CStr, CString};
use std::mem;

use redis_module::raw;

use super::entry::OK;
use super::global::assert_lock_holder;

/// Whether clients are paused. A write during a pause aborts the server.
#[inline]
pub fn is_paused() -> bool {
    assert_lock_holder();
    // SAFETY: takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
}

/// Memory in use as a share of `maxmemory`, counted as eviction counts it; 0 with no limit.
#[inline]
pub fn memory_ratio() -> f64 {
    assert_lock_holder();
    // SAFETY: takes no arguments.
    f64::from(unsafe { api!(RedisModule_GetUsedMemoryRatio)() })
}

/// Unix time, a few milliseconds old at most. The server's cached clock alone is as old as the start of
/// the last command, which may have been a long one, and the system's coarse clock alone lags by a tick.
#[inline]
pub fn now_us() -> i64 {
    #[cfg(target_os = "linux")]
    const COARSE: libc::clockid_t = libc::CLOCK_REALTIME_COARSE;
    #[cfg(not(target_os = "linux"))]
    const COARSE: libc::clockid_t = libc::CLOCK_REALTIME;
    assert_lock_holder();
    // SAFETY: takes no arguments.
    match unsafe { { raw::RedisModule_CachedMicroseconds }.map(|cached| cached()) } {
        Some(cached) => cached.max(read_clock(COARSE)),
        None => read_clock(libc::CLOCK_REALTIME),
    }
}

#[inline]
pub fn now_ms() -> i64 {
    now_us() / 1000
}

/// Unix time, at three times the cost of [`now_ms`].
#[inline]
pub fn exact_ms() -> i64 {
    read_clock(libc::CLOCK_REALTIME) / 1000
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the system fills the structure.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

pub struct ClientInfo {
    pub database: i32,
    pub in_transaction: bool,
    pub subscribed: bool,
    pub tracking: bool,
    pub address: String,
}

/// The state of a connection. Costs a system call.
pub fn client_info(id: u64) -> Option<ClientInfo> {
    assert_lock_holder();
    // SAFETY: zeroes are valid for the structure, whose version tells the server how much to
    // fill; it ends the address with a NUL.
    unsafe {
        let mut info = raw::RedisModuleClientInfo { version: 1, ..mem::zeroed() };
        (api!(RedisModule_GetClientInfoById)((&raw mut info).cast(), id) == OK).then(|| ClientInfo {
            database: info.db.into(),
            in_transaction: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_MULTI) != 0,
            subscribed: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_PUBSUB) != 0,
            tracking: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_TRACKING) != 0,
            address: CStr::from_ptr(info.addr.as_ptr()).to_string_lossy().into_owned(),
        })
    }
}

/// A field of one line of `CLIENT LIST`. No value in it can hold a space.
pub fn client_field<'l>(line: &'l [u8], name: &str) -> Option<&'l [u8]> {
    line.trim_ascii_end()
        .split(|&byte| byte == b' ')
        .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

pub fn log_notice(message: &str) {
    log(c"notice", message);
}

pub fn log_warning(message: &str) {
    log(c"warning", message);
}

fn log(level: &CStr, message: &str) {
    let line = c_line(message.as_bytes());
    // SAFETY: the format is ours, so a `%` in the message stays text. No context is needed.
    unsafe { api!(RedisModule_Log)(std::ptr::null_mut(), level.as_ptr(), c"ns: %s".as_ptr(), line.as_ptr()) }
}

/// Text as one C line: what would end it early becomes a space.
pub(super) fn c_line(text: &[u8]) -> CString {
    let mut line = Vec::with_capacity(text.len() + 1);
    line.extend(text.iter().map(|&byte| if matches!(byte, 0 | b'\r' | b'\n') { b' ' } else { byte }));
    CString::new(line).expect("NUL bytes were replaced")
}
