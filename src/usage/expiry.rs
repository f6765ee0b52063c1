//! Holding keys to a TTL policy after the server has run a write by itself.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use crate::host::{self, Arg, Ctx, Global, Str};
use crate::rewrite::TtlPolicy;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The key is created, and needs a TTL.
    Creation,
    /// It gets a deadline from the application, which must not look like a safety TTL.
    Deadline,
}

type Terms = (Awaited, TtlPolicy);

/// By the identity of the key argument, which the server hands on to its events.
#[derive(Default)]
struct Watches {
    /// Kept apart, so that the writes of one pipeline need no hashing.
    latest: Cell<Option<(usize, Terms)>>,
    earlier: RefCell<HashMap<usize, Terms>>,
    /// Deadlines to set when the command is done, with the database and the key of each.
    due: RefCell<Vec<(i32, Str, i64)>>,
}

impl Watches {
    #[inline(never)]
    fn put_aside(&self, identity: usize, terms: Option<Terms>) {
        let mut earlier = self.earlier.borrow_mut();
        match terms {
            Some(terms) => earlier.insert(identity, terms),
            None => earlier.remove(&identity),
        };
    }
}

static WATCHES: Global<Watches> = Global::new();

/// While this lives, what the command with this very argument does to its key is put right.
/// That holds however much time passes between the filter and the command, and cannot hit
/// another client's write to the same name.
pub struct Watch(Str);

impl Watch {
    #[inline(always)]
    pub fn new(key: Arg, awaited: Awaited, policy: TtlPolicy) -> Self {
        let watches = WATCHES.get();
        if let Some((identity, terms)) = watches.latest.replace(Some((key.identity(), (awaited, policy)))) {
            watches.put_aside(identity, Some(terms));
        }
        Self(key.hold())
    }
}

impl Drop for Watch {
    #[inline(always)]
    fn drop(&mut self) {
        let (watches, identity) = (WATCHES.get(), self.0.arg().identity());
        if watches.latest.get().is_some_and(|(latest, _)| latest == identity) {
            watches.latest.set(None);
        } else {
            watches.put_aside(identity, None);
        }
    }
}

#[inline]
fn watched(key: Arg, event: Awaited) -> Option<TtlPolicy> {
    let watches = WATCHES.get();
    let (awaited, policy) = match watches.latest.get() {
        Some((latest, terms)) if latest == key.identity() => terms,
        _ => *watches.earlier.borrow().get(&key.identity())?,
    };
    (awaited == event).then_some(policy)
}

#[inline]
pub fn on_new_key(ctx: Ctx, key: Arg) {
    if let Some(policy) = watched(key, Awaited::Creation) {
        set_later(ctx, key, policy.fresh(host::now_ms()));
    }
}

#[inline]
pub fn on_new_deadline(ctx: Ctx, key: Arg) {
    if let Some(policy) = watched(key, Awaited::Deadline)
        && let Some(deadline) =
            ctx.peek(key).and_then(|state| state.deadline).filter(|&at| policy.is_safety(at))
    {
        set_later(ctx, key, policy.granted(deadline, host::now_ms()));
    }
}

fn set_later(ctx: Ctx, key: Arg, deadline: i64) {
    WATCHES.get().due.borrow_mut().push((ctx.database(), key.hold(), deadline));
    ctx.after_command(|_| catch_up());
}

/// Sets the deadlines that are due. A script's job runs only at its end, so its next call comes here first.
#[inline]
pub fn catch_up() {
    let due = &WATCHES.get().due;
    let next = || due.borrow_mut().pop();
    while let Some((db, key, deadline)) = next() {
        Ctx::on_database(db).inspect(|ctx| ctx.expire_at(key.arg(), deadline));
    }
}
