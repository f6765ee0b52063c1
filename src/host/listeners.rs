//! When keyspace listeners start, and which database they leave their client in.

use std::cell::{Cell, RefCell};

use super::{Ctx, Global, State};

type Subscription = Box<dyn FnOnce()>;

#[derive(Default)]
struct Listeners {
    any: Cell<bool>,
    pinned: Cell<Option<i32>>,
    held_back: RefCell<Option<Vec<Subscription>>>,
}

static LISTENERS: Global<Listeners> = Global::new();

#[inline]
pub fn has_key_listeners() -> bool {
    LISTENERS.get().any.get()
}

/// Runs one command that is no script, and puts its client back on `db` after each event.
pub fn pin_database<T>(db: i32, command: impl FnOnce() -> T) -> T {
    struct Unpin;
    impl Drop for Unpin {
        fn drop(&mut self) {
            LISTENERS.get().pinned.set(None);
        }
    }
    LISTENERS.get().pinned.set(Some(db));
    let _unpin = Unpin;
    command()
}

#[inline]
pub(super) fn after_event(ctx: Ctx) {
    if let Some(db) = LISTENERS.get().pinned.get() {
        ctx.select(db);
    }
}

pub(super) fn subscribe(subscription: impl FnOnce() + 'static) {
    LISTENERS.get().any.set(true);
    match &mut *LISTENERS.get().held_back.borrow_mut() {
        Some(waiting) => waiting.push(Box::new(subscription)),
        None => subscription(),
    }
}

/// Keeps listeners from starting until the server has loaded its data.
pub fn hold_listeners_back() {
    LISTENERS.get().held_back.replace(Some(Vec::new()));
}

/// Starts the listeners that were held back. To be called before any client can write.
pub fn start_listeners() {
    let held_back = &LISTENERS.get().held_back;
    if held_back.borrow().is_some() && !Ctx::background().state().intersects(State::LOADING) {
        held_back.take().into_iter().flatten().for_each(|subscription| subscription());
    }
}
