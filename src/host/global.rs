//! Module-wide state, guarded by the server's own lock instead of one of ours.
//!
//! The server calls a module only while it holds that lock, on its main thread or on one of another
//! module's. Each entry point notes its thread, and any other thread that asks for the state panics.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The thread on which the server last called us. A thread that we start is never that one.
static LOCK_HOLDER: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn this_thread() -> usize {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    // SAFETY: reads the thread's own pointer, which is what `pthread_self` returns, without a call.
    unsafe {
        let thread;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, nomem, nostack, preserves_flags));
        thread
    }
    #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
    // SAFETY: takes no arguments, and cannot fail.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// For entry points alone: the server has just called us on this thread.
#[inline(always)]
pub(super) fn note_lock_holder() {
    LOCK_HOLDER.store(this_thread(), Relaxed);
}

#[inline(always)]
pub(super) fn assert_lock_holder() {
    assert!(LOCK_HOLDER.load(Relaxed) == this_thread(), "the server's state is for its own thread");
}

/// A static that starts as `T::default()` at each load of the module.
///
/// The value is never dropped, which is what makes the `'static` borrow sound; an unload leaks it.
/// Calls into the server re-enter the module, so no `RefCell` in it may stay borrowed across one.
pub struct Global<T: 'static>(Cell<Option<&'static T>>);

// SAFETY: `get` is the only way in, and serves only the thread that holds the server's lock.
unsafe impl<T> Sync for Global<T> {}

trait Forget {
    fn forget(&self);
}

impl<T> Forget for Global<T> {
    fn forget(&self) {
        self.0.set(None);
    }
}

struct InUse(RefCell<Vec<&'static dyn Forget>>);

// SAFETY: as for `Global`.
unsafe impl Sync for InUse {}

static IN_USE: InUse = InUse(RefCell::new(Vec::new()));

impl<T: Default> Global<T> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub fn get(&'static self) -> &'static T {
        assert_lock_holder();
        self.0.get().unwrap_or_else(|| self.create())
    }

    #[cold]
    fn create(&'static self) -> &'static T {
        let value: &'static T = Box::leak(Box::default());
        self.0.set(Some(value));
        IN_USE.0.borrow_mut().push(self);
        value
    }
}

pub(super) fn forget_all() {
    IN_USE.0.take().iter().for_each(|global| global.forget());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_thread_cannot_reach_the_state() {
        static COUNT: Global<Cell<u8>> = Global::new();
        note_lock_holder();
        COUNT.get().set(1);
        assert!(std::thread::spawn(|| COUNT.get().set(2)).join().is_err());
        assert_eq!(COUNT.get().get(), 1);
    }
}
