//! Direct access to a key, for the few things that are too slow as commands.

use std::ffi::c_int;

use redis_module::raw;

use super::{Arg, CallFlags, Ctx, Str, knows_callers};

/// A whole word, so that a `KeyState` has no padding, which is slow to copy.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum KeyType {
    String,
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
    Other,
}

#[derive(Clone, Copy)]
pub struct KeyState {
    pub kind: KeyType,
    /// Bytes of a string, or elements of a collection.
    pub len: u64,
    /// Unix time in milliseconds at which the key expires.
    pub deadline: Option<i64>,
}

struct OpenKey(*mut raw::RedisModuleKey);

impl Drop for OpenKey {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: opened by `Ctx::open`, whose context is still alive.
        unsafe { api!(RedisModule_CloseKey)(self.0) }
    }
}

impl Ctx<'_> {
    #[inline]
    fn open(self, key: Arg, mode: u32) -> Option<OpenKey> {
        // SAFETY: a live context and string. The handle never leaves the method that asked for it.
        let handle = unsafe { api!(RedisModule_OpenKey)(self.raw(), key.raw(), mode as c_int) };
        (!handle.is_null()).then(|| OpenKey(handle))
    }

    /// Without touching, counting or (from 7.2 on) expiring the key.
    #[inline]
    fn open_quietly(self, key: Arg, mode: u32) -> Option<OpenKey> {
        let quietly = if knows_callers() {
            raw::REDISMODULE_OPEN_KEY_NOEFFECTS
        } else {
            raw::REDISMODULE_OPEN_KEY_NOTOUCH
        };
        self.open(key, mode | quietly)
    }

    /// How long a key has been idle, or how rarely it is used, by whichever clock the server keeps.
    /// With it comes its deadline.
    #[inline]
    pub fn disuse(self, key: Arg) -> Option<(i64, Option<i64>)> {
        let key = self.open_quietly(key, raw::REDISMODULE_READ)?;
        let (mut idle, mut frequency) = (-1, -1);
        // SAFETY: an open key; each call writes one number, which is -1 under the other clock.
        let deadline = unsafe {
            api!(RedisModule_GetLRU)(key.0, &mut idle);
            api!(RedisModule_GetLFU)(key.0, &mut frequency);
            api!(RedisModule_GetAbsExpire)(key.0)
        };
        Some((if idle >= 0 { idle } else { -frequency }, (deadline >= 0).then_some(deadline)))
    }

    /// Looks at a key, and leaves no trace. One whose time is up counts as missing.
    #[inline]
    pub fn peek(self, key: Arg) -> Option<KeyState> {
        let key = self.open_quietly(key, raw::REDISMODULE_READ)?;
        // SAFETY: an open key.
        let (kind, len, deadline) = unsafe {
            (
                api!(RedisModule_KeyType)(key.0),
                api!(RedisModule_ValueLength)(key.0),
                api!(RedisModule_GetAbsExpire)(key.0),
            )
        };
        let kind = match kind as isize {
            raw::REDISMODULE_KEYTYPE_STRING => KeyType::String,
            raw::REDISMODULE_KEYTYPE_LIST => KeyType::List,
            raw::REDISMODULE_KEYTYPE_HASH => KeyType::Hash,
            raw::REDISMODULE_KEYTYPE_SET => KeyType::Set,
            raw::REDISMODULE_KEYTYPE_ZSET => KeyType::SortedSet,
            raw::REDISMODULE_KEYTYPE_STREAM => KeyType::Stream,
            _ => KeyType::Other,
        };
        Some(KeyState { kind, len: len as u64, deadline: (deadline >= 0).then_some(deadline) })
    }

    /// Sets the deadline of a key, on replicas and in the AOF too. Not while the server is paused.
    pub fn expire_at(self, key: Arg, deadline: i64) {
        let Some(open) = self.open(key, raw::REDISMODULE_WRITE) else { return };
        // SAFETY: a key opened for writing; the server checks that it exists.
        if unsafe { api!(RedisModule_SetAbsExpire)(open.0, deadline) } == super::entry::OK {
            self.replicate(c"PEXPIREAT", &[key, Str::from_int(deadline).arg()]);
        }
    }

    /// Removes a key as `UNLINK` does, whatever the state of its slot, but with no event. False if it
    /// was gone, or its time is up. Not while the server is paused.
    pub fn unlink(self, key: Arg) -> bool {
        // To open a missing key for writing would break a `WATCH` on it.
        let exists = self.open_quietly(key, raw::REDISMODULE_READ).is_some();
        let Some(open) = exists.then(|| self.open_quietly(key, raw::REDISMODULE_WRITE)).flatten() else {
            return false;
        };
        // SAFETY: a key opened for writing.
        unsafe { api!(RedisModule_UnlinkKey)(open.0) };
        drop(open);
        self.replicate(c"UNLINK", &[key]);
        true
    }

    /// Has the server expire a key if its time is up, and if it may. By a command, which has a client of
    /// its own: Valkey 9 would leave ours in the database of the event.
    pub fn expire_if_due(self, key: Arg) {
        // Unlike other reads, this one raises no `keymiss` event.
        self.call_with(c"OBJECT", CallFlags::empty(), &[Str::new(b"REFCOUNT").arg(), key]);
    }

    /// As [`Ctx::unlink`], with the event of the server's own eviction.
    pub fn evict(self, key: Arg) -> bool {
        let existed = self.unlink(key);
        if existed {
            let class = raw::REDISMODULE_NOTIFY_EVICTED;
            // SAFETY: a live context and string.
            unsafe {
                api!(RedisModule_NotifyKeyspaceEvent)(self.raw(), class, c"evicted".as_ptr(), key.raw())
            };
        }
        existed
    }
}
