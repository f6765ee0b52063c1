//! Where releases differ, found once at load. No other code asks which server it runs on.

use std::ffi::{CStr, c_void};

use redis_module::raw;

use super::entry::OK;
use super::{Ctx, Global};

/// Each field is a fault or a trait of the releases that its line in `Default` names.
pub struct Quirks {
    /// A keyspace listener runs on the client that caused the event, and leaves it in the event's database.
    pub events_move_clients: bool,
    /// A client that was blocked with part of a later command parsed is not read any further.
    pub stalls_pipelines: bool,
    /// Scripts call from pooled fake clients, on which other modules leave the ids of connections.
    pub pools_script_clients: bool,
    /// Adding an argument to a script's call writes past the end of its arguments.
    pub script_arguments_cannot_grow: bool,
    /// `redis.acl_check_cmd` crashes a script that has no user.
    pub scripts_need_a_user: bool,
    /// `XREAD BLOCK` is an error in a script.
    pub scripts_reject_block: bool,
    /// Slots migrate atomically only if every module declares that it copes.
    pub asks_about_migration: bool,
    /// `MEMORY USAGE` takes each node of a stream's trees for 240 bytes more than it is.
    pub overstates_trees: bool,
    /// `MEMORY USAGE` leaves out the unused part of a stream's last block.
    pub omits_stream_tails: bool,
    /// `MEMORY USAGE` leaves out the names of a stream's groups, and part of each group and consumer.
    pub understates_groups: bool,
}

impl Default for Quirks {
    fn default() -> Self {
        let (valkey, release) = (is_valkey(), release());
        let scripts_are_a_module = valkey && release >= [9, 1, 0];
        Self {
            events_move_clients: valkey && release >= [9, 0, 0],
            stalls_pipelines: valkey && release >= [9, 0, 0],
            pools_script_clients: scripts_are_a_module,
            script_arguments_cannot_grow: scripts_are_a_module,
            scripts_need_a_user: scripts_are_a_module,
            scripts_reject_block: release < [7, 4, 0],
            asks_about_migration: valkey,
            overstates_trees: !valkey && release < [8, 4, 0],
            omits_stream_tails: !valkey && release >= [8, 4, 0],
            understates_groups: valkey || release < [8, 4, 0],
        }
    }
}

static QUIRKS: Global<Quirks> = Global::new();

#[inline(always)]
pub fn quirks() -> &'static Quirks {
    QUIRKS.get()
}

/// A function of the module API that the `redis-module` crate does not know; null if the server lacks it.
pub(super) fn newer_api(name: &CStr) -> *mut c_void {
    let mut function: *mut c_void = std::ptr::null_mut();
    // SAFETY: the server writes one pointer if it has the function.
    let status = unsafe { api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut function).cast()) };
    if status == OK { function } else { std::ptr::null_mut() }
}

pub(super) fn is_valkey() -> bool {
    !newer_api(c"ValkeyModule_Alloc").is_null()
}

/// The release of Redis or of Valkey, such as `[9, 1, 0]`; zeroes before Redis 6.0.9.
pub(super) fn release() -> [u8; 3] {
    // SAFETY: takes no arguments.
    let version = unsafe { { raw::RedisModule_GetServerVersion }.map_or(0, |get| get()) };
    let [_, release @ ..] = version.to_be_bytes();
    release
}

/// Whether the command filter can tell who is calling, which it can from Redis 7.2 on.
#[inline]
pub fn knows_callers() -> bool {
    // SAFETY: reads a pointer that was set at load.
    unsafe { raw::RedisModule_CommandFilterGetClientId }.is_some()
}

/// Tells the server what the module copes with.
pub(super) fn declare_options(loading: Ctx) {
    const HANDLES_ASYNC_LOAD: i32 = 1 << 2;
    const HANDLES_ATOMIC_SLOT_MIGRATION: i32 = 1 << 5;
    let migration = if quirks().asks_about_migration { HANDLES_ATOMIC_SLOT_MIGRATION } else { 0 };
    // SAFETY: the context of the load.
    unsafe { api!(RedisModule_SetModuleOptions)(loading.raw(), HANDLES_ASYNC_LOAD | migration) };
}
