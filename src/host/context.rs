//! The context of one call from the server, and the one that background work shares.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr;

use redis_module::raw;

use super::entry::OK;
use super::{Arg, CallFlags, Global, Str};

#[derive(Clone, Copy)]
pub struct Ctx<'a>(*mut raw::RedisModuleCtx, PhantomData<&'a ()>);

bitflags::bitflags! {
    /// What the server and the calling client are doing.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct State: u32 {
        const IN_SCRIPT = raw::REDISMODULE_CTX_FLAGS_LUA;
        const IN_TRANSACTION = raw::REDISMODULE_CTX_FLAGS_MULTI;
        const DENY_BLOCKING = raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING;
        const CANNOT_WAIT = Self::IN_SCRIPT.bits() | Self::IN_TRANSACTION.bits() | Self::DENY_BLOCKING.bits();
        const REPLICA = raw::REDISMODULE_CTX_FLAGS_SLAVE;
        const READ_ONLY = raw::REDISMODULE_CTX_FLAGS_READONLY;
        const LINKED_TO_PRIMARY = raw::REDISMODULE_CTX_FLAGS_REPLICA_IS_ONLINE;
        const FROM_PRIMARY = raw::REDISMODULE_CTX_FLAGS_REPLICATED;
        const CLUSTER = raw::REDISMODULE_CTX_FLAGS_CLUSTER;
        const LOADING = raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING;
        /// The server holds itself to `maxmemory`, which a replica mostly does not.
        const MAXMEMORY = raw::REDISMODULE_CTX_FLAGS_MAXMEMORY;
        const AOF = raw::REDISMODULE_CTX_FLAGS_AOF;
        const HAS_CHILD = raw::REDISMODULE_CTX_FLAGS_ACTIVE_CHILD;
        const RESP3 = raw::REDISMODULE_CTX_FLAGS_RESP3;
    }
}

static BACKGROUND: Global<Cell<Option<Ctx<'static>>>> = Global::new();

pub(super) fn open_background(loading: Ctx) {
    // SAFETY: a detached context lives until `close_background`, after which none of our code runs.
    let ctx = unsafe { Ctx::from_raw(api!(RedisModule_GetDetachedThreadSafeContext)(loading.0)) };
    BACKGROUND.get().set(Some(ctx));
}

pub(super) fn close_background() {
    if let Some(ctx) = BACKGROUND.get().take() {
        // SAFETY: made by `open_background`, and no longer reachable.
        unsafe { api!(RedisModule_FreeThreadSafeContext)(ctx.0) }
    }
}

impl Ctx<'static> {
    /// The context that belongs to no client. Its database is whichever was selected last.
    #[inline]
    pub fn background() -> Self {
        BACKGROUND.get().get().expect("the module is loaded")
    }

    /// The background context on database `db`, if there is one of that number.
    #[inline]
    pub fn on_database(db: i32) -> Option<Self> {
        Some(Self::background()).filter(|ctx| ctx.select(db))
    }
}

impl Ctx<'_> {
    /// # Safety
    /// `raw` must be a context that outlives the result.
    pub(super) unsafe fn from_raw(raw: *mut raw::RedisModuleCtx) -> Self {
        Self(raw, PhantomData)
    }

    pub(super) fn raw(self) -> *mut raw::RedisModuleCtx {
        self.0
    }

    pub fn state(self) -> State {
        // SAFETY: a live context.
        State::from_bits_truncate(unsafe { api!(RedisModule_GetContextFlags)(self.0) } as u32)
    }

    pub fn database(self) -> i32 {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_GetSelectedDb)(self.0) }
    }

    /// False if there is no database of that number.
    #[inline]
    pub fn select(self, db: i32) -> bool {
        // SAFETY: a live context; the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.0, db) == OK }
    }

    pub fn database_size(self) -> u64 {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_DbSize)(self.0) }
    }

    pub fn client_id(self) -> u64 {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_GetClientId)(self.0) }
    }

    /// The user of a connection; `None` for the primary's link and for clients without a socket.
    pub fn user_of_client(self, id: u64) -> Option<Str> {
        // SAFETY: the server returns a new string or null.
        unsafe { Str::from_raw(api!(RedisModule_GetClientUserNameById)(self.0, id)) }
    }

    /// The user that runs this command, also from within a script.
    pub fn user_name(self) -> Option<Str> {
        self.user_of_client(self.client_id()).or_else(|| {
            // The server crashes when asked for the name of no user, but fails this call politely.
            let probe = self.call_with(c"PING", CallFlags::AS_USER, &[]);
            if probe.error().is_some_and(|text| text.starts_with(b"ERR cannot run as user")) {
                return None;
            }
            // SAFETY: the client has a user, and the server returns a new string.
            unsafe { Str::from_raw(api!(RedisModule_GetCurrentUserName)(self.0)) }
        })
    }

    pub fn close_client(self, id: u64) {
        // SAFETY: a live context; the server looks the id up and closes the client later.
        unsafe { api!(RedisModule_DeauthenticateAndCloseClient)(self.0, id) };
    }

    /// The same, and ends its wait at once: until it is closed, it could still be handed an element.
    pub fn kill_client(self, id: u64) {
        self.close_client(id);
        _ = Ctx::background().call(c"CLIENT", &[b"UNBLOCK", id.to_string().as_bytes()]);
    }

    /// Hides an argument of the running command from SLOWLOG and MONITOR.
    pub fn redact(self, index: usize) {
        // SAFETY: a live context; the server checks the index.
        unsafe { api!(RedisModule_RedactClientCommandArgument)(self.0, index as c_int) };
    }

    pub fn publish(self, channel: &[u8], message: &[u8]) {
        let (channel, message) = (Str::new(channel), Str::new(message));
        // SAFETY: both strings outlive the call.
        unsafe { api!(RedisModule_PublishMessage)(self.0, channel.arg().raw(), message.arg().raw()) };
    }

    /// Sends a command to the replicas and the AOF. Not while the server is paused.
    pub(super) fn replicate(self, command: &CStr, args: &[Arg]) {
        self.propagate(command, c"v", args);
    }

    /// Sends a command to the replicas alone. Not while the server is paused.
    pub fn tell_replicas(self, command: &CStr, args: &[Arg]) {
        self.propagate(command, c"Av", args);
    }

    fn propagate(self, command: &CStr, format: &CStr, args: &[Arg]) {
        // SAFETY: `v` takes an array of strings and its length, and `A` takes nothing.
        unsafe {
            api!(RedisModule_Replicate)(self.0, command.as_ptr(), format.as_ptr(), args.as_ptr(), args.len())
        };
    }

    /// Numeric fields of one section of INFO; 0 for a field that is missing.
    pub fn info_numbers<const N: usize>(self, section: &CStr, fields: [&CStr; N]) -> [u64; N] {
        // SAFETY: the data is used only between its creation and its release.
        unsafe {
            let data = api!(RedisModule_GetServerInfo)(self.0, section.as_ptr());
            let numbers = fields.map(|field| {
                api!(RedisModule_ServerInfoGetFieldUnsigned)(data, field.as_ptr(), ptr::null_mut())
            });
            api!(RedisModule_FreeServerInfo)(self.0, data);
            numbers
        }
    }
}
