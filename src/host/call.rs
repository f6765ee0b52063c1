//! Running a server command from the module, and reading its reply.

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::slice;

use redis_module::raw;

use super::entry::{guarded, pending_callbacks};
use super::{Arg, Ctx, Str, filter};
use crate::error::{Error, Result};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct CallFlags: u8 {
        /// Send the effects to replicas and the AOF.
        const REPLICATE = 1;
        /// Check the call against the ACL of the context's client.
        const AS_USER = 1 << 1;
        /// Hold a script to `maxmemory`.
        const RESPECT_MAXMEMORY = 1 << 2;
        /// Reply in the protocol of the context's client.
        const CLIENT_PROTOCOL = 1 << 3;
        const RESP3 = 1 << 4;
        /// Let the command block, and give a promise for its reply.
        const MAY_BLOCK = 1 << 5;
    }
}

const PROMISE: c_int = 12;

/// The format letters of `CallFlags`, in the order of its bits.
const LETTERS: [u8; 6] = *b"!CM03K";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    Null,
    Error,
    Array,
    Map,
    Other,
}

/// A whole reply. Redis 7.0 reads the context when one is freed, hence the lifetime.
pub struct Reply<'c> {
    raw: *mut raw::RedisModuleCallReply,
    errno: c_int,
    is_promise: bool,
    context: PhantomData<Ctx<'c>>,
}

/// A reply or one of its elements.
#[derive(Clone, Copy)]
pub struct ReplyRef<'r>(*mut raw::RedisModuleCallReply, PhantomData<&'r ()>);

impl<'c> Ctx<'c> {
    /// Runs a command that our filter will not touch. A failure comes back as an error reply.
    pub fn call_with(self, command: &CStr, flags: CallFlags, args: &[Arg]) -> Reply<'c> {
        let mut format = *b"Ev\0\0\0\0\0\0\0";
        let letters = (0..LETTERS.len()).filter(|bit| flags.bits() >> bit & 1 == 1);
        for (slot, bit) in format[2..].iter_mut().zip(letters) {
            *slot = LETTERS[bit];
        }
        let _unit = (self.raw() == Ctx::background().raw()).then(super::memory::Unit::enter);
        filter::skip_next(true);
        // SAFETY: the format ends in a NUL; `v` takes an array of strings and its length, and the
        // other letters take nothing. With `E` there is always a reply.
        let call = || unsafe {
            api!(RedisModule_Call)(
                self.raw(),
                command.as_ptr(),
                format.as_ptr().cast(),
                args.as_ptr(),
                args.len(),
            )
        };
        let raw = if self.raw() == Ctx::background().raw() {
            super::connection::in_background(call)
        } else {
            call()
        };
        let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
        // A call that failed early never reached the filter.
        filter::skip_next(false);
        assert!(!raw.is_null(), "no reply to {command:?}");
        // SAFETY: a live reply. Asking for its type makes the server parse it.
        let is_promise = flags.contains(CallFlags::MAY_BLOCK)
            && unsafe { api!(RedisModule_CallReplyType)(raw) } == PROMISE;
        let reply = Reply { raw, errno, is_promise, context: PhantomData };
        if reply.is_lost() && command != c"PING" {
            // It has stayed on the pooled fake client, and would come out in front of the next reply.
            self.call_with(c"PING", CallFlags::empty(), &[]);
        }
        reply
    }

    /// Runs a command that changes no data.
    pub fn call(self, command: &CStr, words: &[&[u8]]) -> Result<Reply<'c>> {
        self.call_words(command, CallFlags::empty(), words)
    }

    /// Runs a command that changes data. Not while the server is paused.
    pub fn write(self, command: &CStr, words: &[&[u8]]) -> Result<Reply<'c>> {
        self.call_words(command, CallFlags::REPLICATE, words)
    }

    /// A number in the server's own config; `None` if `CONFIG` has been renamed.
    pub fn server_setting(self, name: &[u8]) -> Option<u64> {
        self.call(c"CONFIG", &[b"GET", name]).ok()?.get().item(1)?.text().parse().ok()
    }

    fn call_words(self, command: &CStr, flags: CallFlags, words: &[&[u8]]) -> Result<Reply<'c>> {
        let args: Vec<Str> = words.iter().map(|word| Str::new(word)).collect();
        self.call_with(command, flags, Str::as_args(&args)).ok()
    }
}

impl Reply<'_> {
    pub fn get(&self) -> ReplyRef<'_> {
        assert!(!self.is_promise, "a promise has no reply to read");
        ReplyRef(self.raw, PhantomData)
    }

    /// A promise has none: the server would read past its end.
    fn protocol(&self) -> &[u8] {
        if self.is_promise { &[] } else { self.get().protocol() }
    }

    /// The error line, if this is one. Does not make the server parse the reply.
    pub fn error(&self) -> Option<&[u8]> {
        self.protocol().strip_prefix(b"-").map(<[u8]>::trim_ascii_end)
    }

    /// Whether this is nil, in either protocol. Does not make the server parse the reply.
    pub fn is_null(&self) -> bool {
        matches!(self.protocol(), b"$-1\r\n" | b"*-1\r\n" | b"_\r\n")
    }

    /// Valkey 9.1.0 loses the error of a `GETSET` on another type when a module listens to keys.
    pub fn is_lost(&self) -> bool {
        !self.is_promise && self.get().protocol().is_empty()
    }

    /// Whether the command has blocked. Then there is no reply to read yet.
    pub fn is_promise(&self) -> bool {
        self.is_promise
    }

    /// Takes a promise, and calls `then` with the reply when the command has one.
    pub fn when_fulfilled(self, then: impl FnOnce(Reply<'static>) + 'static) {
        type Then = Box<dyn FnOnce(Reply<'static>)>;
        extern "C" fn fulfilled(
            _ctx: *mut raw::RedisModuleCtx,
            raw: *mut raw::RedisModuleCallReply,
            data: *mut c_void,
        ) {
            // SAFETY: `data` is the box below, and this runs once. The reply has no context, and is ours to free.
            let then = unsafe { Box::from_raw(data.cast::<Then>()) };
            guarded(|| {
                pending_callbacks().update(|count| count - 1);
                then(Reply { raw, errno: 0, is_promise: false, context: PhantomData })
            });
        }
        assert!(self.is_promise);
        pending_callbacks().update(|count| count + 1);
        let data: *mut Then = Box::into_raw(Box::new(Box::new(then)));
        // SAFETY: a promise, which the server keeps until it is fulfilled.
        unsafe {
            api!(RedisModule_CallReplyPromiseSetUnblockHandler)(self.raw, Some(fulfilled), data.cast())
        };
    }

    pub fn ok(self) -> Result<Self> {
        match self.error() {
            Some(line) => Err(Error::new(String::from_utf8_lossy(line).into_owned())),
            None => Ok(self),
        }
    }

    /// Whether the call was stopped by the ACL. Each server words that in its own way.
    pub fn denied(&self) -> bool {
        self.errno == libc::EACCES
            && self
                .error()
                .is_some_and(|line| line.starts_with(b"NOPERM") || line.starts_with(b"ERR acl verification"))
    }

    /// Whether the call was stopped because this cluster node cannot serve its keys.
    pub fn misrouted(&self) -> bool {
        self.error().is_some_and(|line| line.starts_with(b"ERR Attempted to access a non local key"))
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the reply, and its context is alive.
        unsafe { api!(RedisModule_FreeCallReply)(self.raw) }
    }
}

impl<'r> ReplyRef<'r> {
    pub(super) fn raw(self) -> *mut raw::RedisModuleCallReply {
        self.0
    }

    pub fn kind(self) -> ReplyKind {
        // SAFETY: a live reply.
        match unsafe { api!(RedisModule_CallReplyType)(self.0) } as isize {
            raw::REDISMODULE_REPLY_NULL => ReplyKind::Null,
            raw::REDISMODULE_REPLY_ERROR => ReplyKind::Error,
            raw::REDISMODULE_REPLY_ARRAY => ReplyKind::Array,
            raw::REDISMODULE_REPLY_MAP => ReplyKind::Map,
            _ => ReplyKind::Other,
        }
    }

    fn protocol(self) -> &'r [u8] {
        let mut len = 0;
        // SAFETY: the buffer belongs to the reply, which lives for `'r`.
        unsafe {
            let data = api!(RedisModule_CallReplyProto)(self.0, &mut len);
            if data.is_null() { &[] } else { slice::from_raw_parts(data.cast(), len) }
        }
    }

    /// The text of a string reply; empty for any other.
    pub fn bytes(self) -> &'r [u8] {
        let mut len = 0;
        // SAFETY: the buffer belongs to the reply, which lives for `'r`; null for other types.
        unsafe {
            let data = api!(RedisModule_CallReplyStringPtr)(self.0, &mut len);
            if data.is_null() { &[] } else { slice::from_raw_parts(data.cast(), len) }
        }
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// The value of an integer reply.
    pub fn integer(self) -> Option<i64> {
        // SAFETY: a live reply; other types give the minimum.
        Some(unsafe { api!(RedisModule_CallReplyInteger)(self.0) }).filter(|&n| n != i64::MIN)
    }

    /// The number of elements of an array, or of pairs of a map.
    pub fn count(self) -> usize {
        // SAFETY: a live reply.
        unsafe { api!(RedisModule_CallReplyLength)(self.0) }
    }

    /// An element of an array.
    pub fn item(self, index: usize) -> Option<Self> {
        // SAFETY: a live reply; null for other types and past the end.
        let item = unsafe { api!(RedisModule_CallReplyArrayElement)(self.0, index) };
        (!item.is_null()).then_some(Self(item, PhantomData))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        (0..).map_while(move |index| self.item(index))
    }

    /// The pairs of a map, or of the flat array that stands for one in RESP2.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let is_map = self.kind() == ReplyKind::Map;
        (0..).map_while(move |index| {
            if !is_map {
                return self.item(2 * index).zip(self.item(2 * index + 1));
            }
            let (mut key, mut value) = (self, self);
            // SAFETY: a live map; the server checks the index and fills both pointers.
            let found =
                unsafe { api!(RedisModule_CallReplyMapElement)(self.0, index, &mut key.0, &mut value.0) };
            (found == super::entry::OK).then_some((key, value))
        })
    }

    pub fn field(self, name: &str) -> Option<Self> {
        self.pairs().find(|(key, _)| key.bytes() == name.as_bytes()).map(|(_, value)| value)
    }
}
