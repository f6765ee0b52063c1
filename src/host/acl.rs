//! Asking the server's ACL about a user, and running a script past it.

use std::ffi::{CStr, c_int, c_void};

use redis_module::raw;

use super::entry::OK;
use super::quirks::newer_api;
use super::{Arg, CallFlags, Ctx, Global, Reply, Str, quirks};

#[derive(Clone, Copy)]
pub enum KeyAccess {
    Read,
    Write,
}

/// A handle on an ACL user, lent to a closure that must not delete users.
pub struct User(*mut raw::RedisModuleUser);

type Check = unsafe extern "C" fn(
    *mut raw::RedisModuleUser,
    *mut *mut raw::RedisModuleString,
    c_int,
    c_int,
    *mut c_int,
) -> c_int;

/// Where a user can be held to some databases, the older check refuses all that such a user does.
struct CheckInDatabase(Option<Check>);

impl Default for CheckInDatabase {
    fn default() -> Self {
        // SAFETY: null, or the function of that name, which has this signature.
        Self(unsafe {
            std::mem::transmute::<*mut c_void, Option<Check>>(newer_api(c"ValkeyModule_ACLCheckPermissions"))
        })
    }
}

static CHECK_IN_DATABASE: Global<CheckInDatabase> = Global::new();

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

    /// Whether the user may run this command on these keys and channels, in this database.
    pub fn may_run(&self, db: i32, command: &[Arg]) -> bool {
        assert!(!command.is_empty());
        let (argv, argc) = (command.as_ptr().cast_mut().cast(), command.len() as c_int);
        // SAFETY: a live handle, and an array of live strings that the server only reads.
        OK == unsafe {
            match CHECK_IN_DATABASE.get().0 {
                Some(check) => check(self.0, argv, argc, db, &mut 0),
                None => api!(RedisModule_ACLCheckCommandPermissions)(self.0, argv, argc),
            }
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
        // SAFETY: frees the handle, and the user only if that is the module's own.
        unsafe { api!(RedisModule_FreeModuleUser)(self.0) };
    }
}

/// May do anything, and is in no list of the server's, so nobody can log in as it.
struct Unchecked(User);

impl Default for Unchecked {
    fn default() -> Self {
        // SAFETY: the server copies the name and the rules. This handle owns its user.
        unsafe {
            let user = User(api!(RedisModule_CreateModuleUser)(c"default".as_ptr()));
            for rule in [c"on", c"allcommands", c"allkeys", c"allchannels"] {
                assert_eq!(api!(RedisModule_SetModuleUserACL)(user.0, rule.as_ptr()), OK);
            }
            Self(user)
        }
    }
}

static UNCHECKED: Global<Unchecked> = Global::new();

impl<'c> Ctx<'c> {
    /// Runs a script that the server does not check against any ACL.
    ///
    /// For `redis.acl_check_cmd`, Valkey 9.1 looks the script's user up by name, and crashes if it
    /// has none or finds none. So there the script gets one with the name that always exists.
    pub fn call_script(self, command: &CStr, flags: CallFlags, args: &[Arg]) -> Reply<'c> {
        struct Lent<'c>(Ctx<'c>);
        impl Drop for Lent<'_> {
            fn drop(&mut self) {
                // SAFETY: a live context; null gives it its client's user back.
                unsafe { api!(RedisModule_SetContextUser)(self.0.raw(), std::ptr::null()) }
            }
        }
        if !quirks().scripts_need_a_user {
            return self.call_with(command, flags, args);
        }
        // SAFETY: a live context, and a user that lives as long as the module.
        unsafe { api!(RedisModule_SetContextUser)(self.raw(), UNCHECKED.get().0.0) };
        let _lent = Lent(self);
        self.call_with(command, flags | CallFlags::AS_USER, args)
    }
}
