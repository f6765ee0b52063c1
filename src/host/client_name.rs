//! The name that `CLIENT SETNAME` gives a connection.

use super::entry::OK;
use super::{Arg, Ctx, Str};

pub fn client_name(id: u64) -> Option<Str> {
    // SAFETY: a live context; the server returns a new reference or null.
    unsafe { Str::from_raw(api!(RedisModule_GetClientNameById)(Ctx::background().raw(), id)) }
}

/// False if the connection is gone, or the name has a space or a special character.
pub fn set_client_name(id: u64, name: Option<Arg>) -> bool {
    // SAFETY: the server takes its own reference, and null for no name.
    unsafe { api!(RedisModule_SetClientNameById)(id, name.map_or(std::ptr::null_mut(), Arg::raw)) == OK }
}
