//! Making a client wait: for keys, or for work of ours.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use foldhash::HashMap;
use redis_module::raw;

use super::connection::outside_subscribed_mode;
use super::entry::{ERR, INTERNAL_ERROR, OK, guarded};
use super::events::{Event, tell};
use super::{Arg, Ctx, Global};

type Argv = *mut *mut raw::RedisModuleString;
type Handle = std::ptr::NonNull<raw::RedisModuleBlockedClient>;

/// A command that waits for keys.
pub trait Waiter: 'static {
    /// `key` may have data. Replies and returns true, or returns false to go on waiting.
    fn try_serve(&self, ctx: Ctx, key: Arg) -> bool;
    fn time_out(&self, ctx: Ctx);
}

extern "C" fn free<T>(_ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
    // SAFETY: `data` is the box that was handed to the server, which frees it once.
    guarded(|| drop(unsafe { Box::from_raw(data.cast::<T>()) }));
}

extern "C" fn on_ready<W: Waiter>(raw: *mut raw::RedisModuleCtx, _argv: Argv, _argc: c_int) -> c_int {
    // SAFETY: the private data is the box of `wait_for_keys`; all three live until we return.
    let (ctx, waiter, key) = unsafe {
        (
            Ctx::from_raw(raw),
            &*api!(RedisModule_GetBlockedClientPrivateData)(raw).cast::<W>(),
            Arg::from_raw(api!(RedisModule_GetBlockedClientReadyKey)(raw)),
        )
    };
    match guarded(|| waiter.try_serve(ctx, key)) {
        Some(false) => return ERR,
        Some(true) => {}
        None => ctx.reply_error(INTERNAL_ERROR.line().as_bytes()),
    }
    note_unblocked(ctx);
    OK
}

fn note_unblocked(ctx: Ctx) {
    guarded(|| tell(Event::Unblocked(ctx.client_id())));
}

extern "C" fn on_timeout<W: Waiter>(raw: *mut raw::RedisModuleCtx, _argv: Argv, _argc: c_int) -> c_int {
    // SAFETY: as in `on_ready`.
    let (ctx, waiter) =
        unsafe { (Ctx::from_raw(raw), &*api!(RedisModule_GetBlockedClientPrivateData)(raw).cast::<W>()) };
    guarded(|| waiter.time_out(ctx));
    note_unblocked(ctx);
    OK
}

type Answer = Box<dyn Fn(Ctx)>;

/// For each parked client, by its handle: whether it has gone.
static GONE: Global<RefCell<HashMap<usize, Rc<Cell<bool>>>>> = Global::new();

/// A client that waits for the module. Dropped unanswered, it gets an error.
pub struct Parked {
    handle: Option<Handle>,
    gone: Rc<Cell<bool>>,
    answer: Option<Answer>,
}

extern "C" fn on_answer(raw: *mut raw::RedisModuleCtx, _argv: Argv, _argc: c_int) -> c_int {
    // SAFETY: the private data is the box of `Parked::drop`; both live until we return.
    let (ctx, answer) = unsafe {
        (Ctx::from_raw(raw), &*api!(RedisModule_GetBlockedClientPrivateData)(raw).cast::<Answer>())
    };
    guarded(|| answer(ctx));
    note_unblocked(ctx);
    OK
}

extern "C" fn on_disconnect(_ctx: *mut raw::RedisModuleCtx, handle: *mut raw::RedisModuleBlockedClient) {
    guarded(|| GONE.get().borrow().get(&handle.addr()).map(|gone| gone.set(true)));
}

impl Ctx<'_> {
    /// Blocks the client on `keys`; a timeout of 0 is none. With `wake_on_delete`, the removal of
    /// a key counts as a change too. The client must be one that can wait.
    pub fn wait_for_keys<W: Waiter>(self, keys: &[Arg], timeout_ms: i64, wake_on_delete: bool, waiter: W) {
        let data = Box::into_raw(Box::new(waiter)).cast();
        let (list, count) = (keys.as_ptr().cast_mut().cast(), keys.len() as c_int);
        let (ready, timeout, release) = (on_ready::<W>, on_timeout::<W>, free::<W>);
        // SAFETY: the server takes its own references to the keys, and frees `data` through `free`.
        let block = || unsafe {
            match raw::RedisModule_BlockClientOnKeysWithFlags {
                Some(block) if wake_on_delete => block(
                    self.raw(),
                    Some(ready),
                    Some(timeout),
                    Some(release),
                    timeout_ms,
                    list,
                    count,
                    data,
                    raw::REDISMODULE_BLOCK_UNBLOCK_DELETED as c_int,
                ),
                // Redis 7.0 lacks the flag, so there a waiter learns of it when the key is back.
                _ => api!(RedisModule_BlockClientOnKeys)(
                    self.raw(),
                    Some(ready),
                    Some(timeout),
                    Some(release),
                    timeout_ms,
                    list,
                    count,
                    data,
                ),
            }
        };
        if self.blocked_by(block).is_none() {
            free::<W>(self.raw(), data);
        }
    }

    /// Valkey 9 blocks nothing but normal clients, so a subscriber leaves subscribed mode for the call.
    /// Any other that the server turns down gets an error.
    fn blocked_by(self, block: impl Fn() -> *mut raw::RedisModuleBlockedClient) -> Option<Handle> {
        let attempt = || Handle::new(block());
        let handle = attempt().or_else(|| outside_subscribed_mode(self.client_id(), attempt)?);
        if handle.is_none() {
            self.reply_error(b"ERR this command has to wait, and this kind of connection cannot");
        }
        handle
    }

    /// Has the clients that wait for this key try again, if it exists.
    pub fn wake_waiters(self, key: Arg) {
        // SAFETY: a live context and string.
        unsafe { api!(RedisModule_SignalKeyAsReady)(self.raw(), key.raw()) }
    }

    /// Blocks the client until it is answered. The client must be one that can wait.
    pub fn park(self) -> Parked {
        // SAFETY: a live context. The handle stays valid until we unblock it, even if the client goes.
        let handle = self.blocked_by(|| unsafe {
            api!(RedisModule_BlockClient)(self.raw(), Some(on_answer), None, Some(free::<Answer>), 0)
        });
        let gone = Rc::new(Cell::new(handle.is_none()));
        if let Some(handle) = handle {
            // SAFETY: the handle was just made.
            unsafe { api!(RedisModule_SetDisconnectCallback)(handle.as_ptr(), Some(on_disconnect)) };
            GONE.get().borrow_mut().insert(handle.as_ptr().addr(), gone.clone());
        }
        Parked { handle, gone, answer: None }
    }
}

impl Parked {
    pub fn is_gone(&self) -> bool {
        self.gone.get()
    }

    /// Lets the client go on, after `answer` has replied to it.
    ///
    /// A thread-safe context would do without the closure, but making one leaves the client's id
    /// on a pooled fake client, which the filter would then take for that connection.
    pub fn answer(mut self, answer: impl Fn(Ctx) + 'static) {
        self.answer = Some(Box::new(answer));
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        let Some(handle) = self.handle.map(Handle::as_ptr) else { return };
        GONE.get().borrow_mut().remove(&handle.addr());
        let answer: Answer = self
            .answer
            .take()
            .unwrap_or_else(|| Box::new(|ctx| ctx.reply_error(INTERNAL_ERROR.line().as_bytes())));
        // SAFETY: the handle is unblocked once, and the server frees the box through `free`.
        unsafe { api!(RedisModule_UnblockClient)(handle, Box::into_raw(Box::new(answer)).cast()) };
    }
}
