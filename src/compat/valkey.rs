//! Faults of Valkey 9.

use std::cell::RefCell;
use std::time::Duration;

use crate::error::Error;
use crate::host::{self, Ctx, Event, Global, Reply, State, quirks};
use crate::rewrite::{Args, Effect, Spec, other_database};

/// Valkey 9: the AOF's commands pass no filter, so nothing could keep its client in its database.
pub fn load(ctx: Ctx) {
    if quirks().events_move_clients && ctx.state().contains(State::AOF) {
        host::hold_listeners_back();
    }
}

/// Valkey 9 runs a keyspace listener on the client whose command caused the event, selects the
/// event's database for it, and leaves it there. So a `MOVE` or `COPY … DB` would move its client, and
/// has to be relayed, for everyone, and run by [`keeping_database`].
#[inline]
pub fn would_move_client(spec: &Spec, args: &(impl Args + ?Sized)) -> bool {
    spec.rule.effect == Some(Effect::CrossDatabase)
        && quirks().events_move_clients
        && host::has_key_listeners()
        && spec.accepts(args.count())
        && other_database(spec, args).is_some()
}

#[inline]
pub fn keeping_database<T>(
    ctx: Ctx,
    spec: &Spec,
    args: &(impl Args + ?Sized),
    call: impl FnOnce() -> T,
) -> T {
    if would_move_client(spec, args) { host::pin_database(ctx.database(), call) } else { call() }
}

/// Valkey 9.1.0 loses the error of a module's `GETSET` on another type when any module listens to keys.
#[inline]
pub fn lost_error(reply: &Reply) -> Option<Error> {
    reply
        .is_lost()
        .then_some(Error::fixed("WRONGTYPE Operation against a key holding the wrong kind of value"))
}

/// Connections that were blocked until this round of the event loop.
static RELEASED: Global<RefCell<Vec<u64>>> = Global::new();

/// Valkey 9 parses a pipeline ahead. If it holds part of a command when an earlier one blocks, and the
/// rest arrives meanwhile, it gives up at that part and waits for input that it has already. A second
/// look gets it going.
pub fn on_server_event(event: &Event) {
    match *event {
        Event::Unblocked(client) if quirks().stalls_pipelines => RELEASED.get().borrow_mut().push(client),
        Event::BeforeSleep if !RELEASED.get().borrow().is_empty() => {
            RELEASED.get().take().into_iter().for_each(host::reprocess);
            // So that the next round comes at once.
            host::after(Duration::ZERO, || {});
        }
        _ => {}
    }
}
