//! Module-wide state, guarded by the server's own lock instead of one of ours.

use std::cell::{Cell, RefCell};

/// A static that starts as `T::default()` at each load of the module.
///
/// The value is never dropped, which is what makes the `'static` borrow sound; an unload leaks it.
/// Calls into the server re-enter the module, so no `RefCell` in it may stay borrowed across one.
pub struct Global<T: 'static>(Cell<Option<&'static T>>);

// SAFETY: reached only under the server's global lock (see the module's header).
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

    #[inline]
    pub fn get(&'static self) -> &'static T {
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
