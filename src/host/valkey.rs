//! Where Valkey needs other handling than Redis.
//!
//! Up to 9.1.0 it runs a keyspace listener on the client whose command caused the event, selects
//! the event's database for it, and leaves it there. With any listener, a `MOVE` or `COPY … DB` thus
//! moves its client, be that a connection, the primary's link or the AOF, to the other database.
//!
//! Valkey 9.0 and 9.1.0 also stop reading a pipeline for good, if its client is blocked while the
//! server holds part of a later command.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use super::entry::OK;
use super::{Arg, Ctx, Global, State};

/// Valkey migrates slots atomically only if every module says that it copes.
const HANDLES_ATOMIC_SLOT_MIGRATION: i32 = 1 << 5;

type Subscription = Box<dyn FnOnce()>;

#[derive(Default)]
struct Valkey {
    detected: Cell<bool>,
    stalls_pipelines: Cell<bool>,
    has_listeners: Cell<bool>,
    pinned: Cell<Option<i32>>,
    /// `Some` while the AOF may still be replayed, whose commands pass no filter.
    held_back: RefCell<Option<Vec<Subscription>>>,
}

static VALKEY: Global<Valkey> = Global::new();

pub(super) fn detect(loading: Ctx) {
    let mut function: *mut c_void = std::ptr::null_mut();
    // SAFETY: the server writes one pointer if it has the function.
    if unsafe { api!(RedisModule_GetApi)(c"ValkeyModule_Alloc".as_ptr(), (&raw mut function).cast()) } != OK {
        return;
    }
    // SAFETY: the context of the load. A release that does not know the option ignores it.
    unsafe { api!(RedisModule_SetModuleOptions)(loading.raw(), HANDLES_ATOMIC_SLOT_MIGRATION) };
    VALKEY.get().detected.set(true);
    let release = loading.server_release();
    VALKEY.get().stalls_pipelines.set(release.starts_with("9.0.") || release.starts_with("9.1."));
    VALKEY.get().held_back.replace(loading.state().contains(State::AOF).then(Vec::new));
}

#[inline]
pub fn is_valkey() -> bool {
    VALKEY.get().detected.get()
}

/// Whether a command that writes to another database has to run under [`pin_database`].
#[inline]
pub fn events_move_clients() -> bool {
    is_valkey() && VALKEY.get().has_listeners.get()
}

impl Ctx<'_> {
    /// Whether blocking this client could make it hang: it is in the middle of a pipeline that is
    /// too long for one packet. `args` are those of the running command.
    pub fn would_hang_if_blocked(self, args: &[Arg]) -> bool {
        const PACKET: usize = 1200;
        const FRAMING: usize = 16;
        const WRAPPERS: usize = 128;
        let unread = || {
            let client = self
                .call(c"CLIENT", &[b"LIST", b"ID", self.client_id().to_string().as_bytes()])
                .ok()?
                .get()
                .text();
            client.split(' ').find_map(|field| field.strip_prefix("qbuf="))?.parse::<usize>().ok()
        };
        let own = || args.iter().map(|arg| arg.bytes().len() + FRAMING).sum::<usize>() + WRAPPERS;
        VALKEY.get().stalls_pipelines.get() && unread().is_some_and(|bytes| bytes > own().max(PACKET))
    }
}

/// Runs one command that is no script, and puts its client back on `db` after each event.
pub fn pin_database<T>(db: i32, command: impl FnOnce() -> T) -> T {
    struct Unpin;
    impl Drop for Unpin {
        fn drop(&mut self) {
            VALKEY.get().pinned.set(None);
        }
    }
    VALKEY.get().pinned.set(Some(db));
    let _unpin = Unpin;
    command()
}

#[inline]
pub(super) fn after_event(ctx: Ctx) {
    if let Some(db) = VALKEY.get().pinned.get() {
        ctx.select(db);
    }
}

pub(super) fn subscribe(subscription: impl FnOnce() + 'static) {
    VALKEY.get().has_listeners.set(true);
    match &mut *VALKEY.get().held_back.borrow_mut() {
        Some(waiting) => waiting.push(Box::new(subscription)),
        None => subscription(),
    }
}

/// Starts the listeners that waited for the AOF. To be called before any client can write.
pub fn start_listeners() {
    let held_back = &VALKEY.get().held_back;
    if held_back.borrow().is_some() && !Ctx::background().state().intersects(State::LOADING) {
        held_back.take().into_iter().flatten().for_each(|subscription| subscription());
    }
}
