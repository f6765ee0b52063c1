//! Holding keys to a TTL policy after a write: the shadow's cap, and a tenant's two TTL settings.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use crate::host::{self, Arg, Ctx, Global, Str};
use crate::rewrite::TtlPolicy;

/// Gives the key a TTL if it has none, and cuts one that is too long.
pub fn enforce(ctx: Ctx, key: Arg, policy: TtlPolicy) {
    if let Some(deadline) = ctx.peek(key).and_then(|state| policy.correction(state.deadline, host::now_ms()))
    {
        ctx.expire_at(key, deadline);
    }
}

/// By the identity of the key argument, which the server hands on to its event for a new key.
#[derive(Default)]
struct Watched {
    /// Kept apart, so that the writes of one pipeline need no hashing.
    latest: Cell<Option<(usize, TtlPolicy)>>,
    earlier: RefCell<HashMap<usize, TtlPolicy>>,
}

impl Watched {
    #[inline(never)]
    fn put_aside(&self, identity: usize, policy: Option<TtlPolicy>) {
        let mut earlier = self.earlier.borrow_mut();
        match policy {
            Some(policy) => earlier.insert(identity, policy),
            None => earlier.remove(&identity),
        };
    }
}

static WATCHED: Global<Watched> = Global::new();

/// While this lives, a key that the command with this very argument creates gets the default TTL.
/// That holds however much time passes between the filter and the command, and cannot hit
/// another client's write to the same name.
pub struct Watch(Str);

impl Watch {
    #[inline(always)]
    pub fn new(key: Arg, policy: TtlPolicy) -> Self {
        let watched = WATCHED.get();
        if let Some((identity, policy)) = watched.latest.replace(Some((key.identity(), policy))) {
            watched.put_aside(identity, Some(policy));
        }
        Self(key.hold())
    }
}

impl Drop for Watch {
    #[inline(always)]
    fn drop(&mut self) {
        let (watched, identity) = (WATCHED.get(), self.0.arg().identity());
        if watched.latest.get().is_some_and(|(latest, _)| latest == identity) {
            watched.latest.set(None);
        } else {
            watched.put_aside(identity, None);
        }
    }
}

#[inline]
pub(super) fn on_new_key(ctx: Ctx, key: Arg) {
    let watched = WATCHED.get();
    let policy = match watched.latest.get() {
        Some((latest, policy)) if latest == key.identity() => Some(policy),
        _ => watched.earlier.borrow().get(&key.identity()).copied(),
    };
    if let Some(policy) = policy {
        let key = key.hold();
        ctx.after_command(move |ctx| ctx.expire_at(key.arg(), host::now_ms() + policy.default));
    }
}
