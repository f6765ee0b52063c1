//! The command filter: sees every command before the server looks it up, and may rewrite it.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::entry::guarded;
use super::{Arg, Ctx, Str};

/// Set for the module's own calls. The server's `NOSELF` flag would not do: it also hides the
/// calls of a script that we run.
static SKIP_NEXT: AtomicBool = AtomicBool::new(false);

pub(super) fn skip_next(skip: bool) {
    SKIP_NEXT.store(skip, Relaxed);
}

/// Set while a script of the module's own runs.
static SKIP_ALL: AtomicBool = AtomicBool::new(false);

/// Runs a script of the module's own, whose calls are on stored keys already.
pub fn unfiltered<T>(script: impl FnOnce() -> T) -> T {
    SKIP_ALL.store(true, Relaxed);
    let outcome = script();
    SKIP_ALL.store(false, Relaxed);
    outcome
}

static TRAFFIC: AtomicBool = AtomicBool::new(false);

/// Whether any command but the module's own has come since the last call.
pub fn take_traffic() -> bool {
    TRAFFIC.swap(false, Relaxed)
}

pub trait Filter {
    fn filter(command: &mut Intercepted);
    /// Called after `filter` panicked, with the command in any state.
    fn refuse(command: &mut Intercepted);
}

/// A command on its way into the server.
pub struct Intercepted {
    raw: *mut raw::RedisModuleCommandFilterCtx,
    /// The number of arguments, once that has been asked for.
    count: Cell<usize>,
    name: *mut raw::RedisModuleString,
    /// The argument after the name, mostly a key, and its bytes, once those have been asked for.
    second: Cell<Option<(*mut raw::RedisModuleString, *const [u8])>>,
}

impl Ctx<'_> {
    pub fn install_filter<F: Filter>(self) {
        extern "C" fn enter<F: Filter>(raw: *mut raw::RedisModuleCommandFilterCtx) {
            if SKIP_NEXT.load(Relaxed) {
                return skip_next(SKIP_ALL.load(Relaxed));
            }
            TRAFFIC.store(true, Relaxed);
            let filter = || {
                let mut command = Intercepted::new(raw);
                command.check_foretold();
                F::filter(&mut command);
                super::memory::deliver_held_messages(|| command.client_id());
            };
            if guarded(filter).is_none() {
                guarded(|| F::refuse(&mut Intercepted::new(raw)));
            }
        }
        // SAFETY: a live context; the server drops the filter when the module goes.
        unsafe { api!(RedisModule_RegisterCommandFilter)(self.raw(), Some(enter::<F>), 0) };
    }
}

impl Intercepted {
    #[inline(always)]
    fn new(raw: *mut raw::RedisModuleCommandFilterCtx) -> Self {
        let mut command =
            Self { raw, count: Cell::new(0), name: std::ptr::null_mut(), second: Cell::new(None) };
        command.note_edit(0);
        command
    }

    #[inline(always)]
    fn note_edit(&mut self, index: usize) {
        if index <= 1 {
            self.second.set(None);
        }
        if index == 0 {
            self.name = self.arg(0).raw();
        }
    }

    /// Of the server's own structure.
    #[inline(always)]
    pub(super) fn address(&self) -> usize {
        self.raw.expose_provenance()
    }

    /// The first argument, without a call into the server.
    #[inline(always)]
    pub fn name(&self) -> Arg<'_> {
        // SAFETY: every edit keeps it the command's first argument.
        unsafe { Arg::from_raw(self.name) }
    }

    /// The calling client; `None` on Redis 7.0.
    #[inline]
    pub fn client_id(&self) -> Option<u64> {
        // SAFETY: a live filter context.
        unsafe { { raw::RedisModule_CommandFilterGetClientId }.map(|get| get(self.raw)) }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        if self.count.get() == 0 {
            // SAFETY: a live filter context.
            self.count.set(unsafe { api!(RedisModule_CommandFilterArgsCount)(self.raw) } as usize);
        }
        self.count.get()
    }

    #[inline(always)]
    pub fn bytes(&self, index: usize) -> &[u8] {
        match self.second.get().filter(|_| index == 1) {
            // SAFETY: an edit needs `&mut self`, and forgets them.
            Some((_, bytes)) => unsafe { &*bytes },
            None => {
                let arg = self.arg(index);
                let bytes = arg.bytes();
                if index == 1 {
                    self.second.set(Some((arg.raw(), bytes)));
                }
                bytes
            }
        }
    }

    #[inline(always)]
    pub fn arg(&self, index: usize) -> Arg<'_> {
        if let Some((second, _)) = self.second.get().filter(|_| index == 1) {
            // SAFETY: an edit needs `&mut self`, and forgets it.
            return unsafe { Arg::from_raw(second) };
        }
        // SAFETY: a live filter context; null past the end. The string stays until an edit, which
        // needs `&mut self`.
        unsafe {
            let arg = api!(RedisModule_CommandFilterArgGet)(self.raw, index as c_int);
            assert!(!arg.is_null(), "no such argument");
            Arg::from_raw(arg)
        }
    }

    #[inline(always)]
    pub fn replace(&mut self, index: usize, value: Str) {
        // SAFETY: the server checks the index and takes over our reference.
        let status =
            unsafe { api!(RedisModule_CommandFilterArgReplace)(self.raw, index as c_int, value.into_raw()) };
        assert_eq!(status, super::entry::OK, "no such argument");
        self.note_edit(index);
    }

    #[inline]
    pub fn insert(&mut self, index: usize, value: Str) {
        // SAFETY: the server checks the index and takes over our reference.
        let status =
            unsafe { api!(RedisModule_CommandFilterArgInsert)(self.raw, index as c_int, value.into_raw()) };
        assert_eq!(status, super::entry::OK, "no such position");
        self.note_edit(index);
        self.count.set(0);
    }

    #[inline]
    pub fn remove(&mut self, index: usize) {
        assert!(self.count() > 1, "a command keeps its name");
        // SAFETY: the server checks the index.
        unsafe { api!(RedisModule_CommandFilterArgDelete)(self.raw, index as c_int) };
        self.note_edit(index);
        self.count.set(0);
    }
}
