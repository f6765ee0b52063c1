//! Asking the server's ACL about a user.

use std::ffi::c_int;

use redis_module::raw;

use super::entry::OK;
use super::{Arg, Str};

#[derive(Clone, Copy)]
pub enum KeyAccess {
    Read,
    Write,
}

/// A handle on an ACL user, lent to a closure that must not delete users.
pub struct User(*mut raw::RedisModuleUser);

impl User {
    /// Runs `ask` on the user of that name; `None` if there is none.
    pub fn with<T>(name: Arg, ask: impl FnOnce(&Self) -> T) -> Option<T> {
        // SAFETY: a live string; the server returns a new handle or null.
        let handle = unsafe { api!(RedisModule_GetModuleUserFromUserName)(name.raw()) };
        (!handle.is_null()).then(|| ask(&Self(handle)))
    }

    pub fn exists(name: &[u8]) -> bool {
        Self::with(Str::new(name).arg(), |_| ()).is_some()
    }

    /// Whether the user may run this command on these keys and channels.
    pub fn may_run(&self, command: &[Arg]) -> bool {
        assert!(!command.is_empty());
        // SAFETY: a live handle, and an array of live strings that the server only reads.
        unsafe {
            api!(RedisModule_ACLCheckCommandPermissions)(
                self.0,
                command.as_ptr().cast_mut().cast(),
                command.len() as c_int,
            ) == OK
        }
    }

    pub fn may_access(&self, key: Arg, access: KeyAccess) -> bool {
        let flag = match access {
            KeyAccess::Read => raw::REDISMODULE_CMD_KEY_ACCESS,
            KeyAccess::Write => raw::REDISMODULE_CMD_KEY_UPDATE,
        };
        // SAFETY: a live handle and string.
        unsafe { api!(RedisModule_ACLCheckKeyPermissions)(self.0, key.raw(), flag as c_int) == OK }
    }

    /// The user's rules, as `ACL LIST` shows them.
    pub fn rules(&self) -> Vec<u8> {
        // SAFETY: a live handle; the server returns a reference that is ours to release.
        let rules = unsafe { Str::from_raw(api!(RedisModule_GetModuleUserACLString)(self.0)) };
        rules.map(|rules| rules.bytes().to_vec()).unwrap_or_default()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // SAFETY: frees the handle alone, which does not own the user.
        unsafe { api!(RedisModule_FreeModuleUser)(self.0) };
    }
}
