//! Starting a script so that the server survives it.
//!
//! Past `busy-reply-threshold` the server serves other clients in the middle of a script, and
//! protects only the fake client that called it. If the real one is in the middle of a command of
//! ours and then disconnects or sends more, the server crashes. So a script runs within its
//! command only if it cannot get that far. Any other waits for a timer, with its client blocked.

use std::cell::Cell;
use std::time::Duration;

use smallvec::SmallVec;

use super::{known, scope};
use crate::dispatch::catalogue;
use crate::dispatch::confine::{Call, Origin};
use crate::dispatch::relay::MIGRATING;
use crate::error::{Error, Result};
use crate::host::{self, Arg, CallFlags, Ctx, Global, Parked, Reply, State, Str};
use crate::namespace::Stored;
use crate::rewrite::find_keys;

const THRESHOLD: &[u8] = b"busy-reply-threshold";
const NEVER: u64 = 1_000_000_000_000;

/// In milliseconds; `None` if `CONFIG` has been renamed.
static THRESHOLD_MS: Global<Cell<Option<u64>>> = Global::new();

pub fn read_threshold() {
    THRESHOLD_MS.get().set(Ctx::background().server_setting(THRESHOLD));
}

pub fn threshold() -> Duration {
    Duration::from_millis(THRESHOLD_MS.get().get().unwrap_or(0))
}

struct Script {
    call: Call,
    /// Without the command's name, and with logical keys.
    args: SmallVec<[Str; 8]>,
    missing_keys: u64,
}

pub fn run(ctx: Ctx, call: Call, stored: &[Arg]) -> Result<()> {
    let (spec, state) = (call.spec, ctx.state());
    if state.contains(State::IN_SCRIPT) {
        return Err(Error::fixed("ERR This Redis command is not allowed from script"));
    }
    if !matches!(call.origin, Origin::Transaction) {
        call.login.check_command(spec, catalogue::current().native_name(spec).arg(), stored)?;
    }
    let keys = find_keys(spec, stored);
    let mut args: SmallVec<[Str; 8]> = stored[1..].iter().map(|arg| arg.hold()).collect();
    for (index, _) in keys.all() {
        args[index - 1] = Str::new(
            call.space.prefix.strip(Stored(stored[index].bytes())).expect("the key has the prefix").0,
        );
    }
    let missing_keys = scope::missing_keys(&call, || {
        keys.keys().filter(|&(index, _)| ctx.peek(stored[index]).is_none()).count()
    });
    let script = Script { call, args, missing_keys };

    // A timer's context lacks the `READONLY` that a cluster's replica asks for.
    let can_wait = !state.intersects(State::CANNOT_WAIT) && !state.contains(State::CLUSTER | State::REPLICA);
    if known::is_quick(spec, stored[1].bytes()) {
        ctx.forward(script.run(ctx, CallFlags::CLIENT_PROTOCOL)?.get());
    } else if can_wait {
        let protocol = if state.contains(State::RESP3) { CallFlags::RESP3 } else { CallFlags::empty() };
        script.run_later(ctx.park(), ctx.database(), protocol, Duration::ZERO);
    } else {
        ctx.forward(undisturbed(|| script.run(ctx, CallFlags::CLIENT_PROTOCOL))??.get());
    }
    Ok(())
}

/// Keeps the server from serving anyone while `work` runs, so a script in it cannot be killed.
fn undisturbed<T>(work: impl FnOnce() -> T) -> Result<T> {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = Ctx::background().set_server_setting(THRESHOLD, self.0);
        }
    }
    let usual = THRESHOLD_MS.get().get().ok_or(Error::fixed(
        "ERR with CONFIG renamed, this script cannot run in a transaction; send it alone",
    ))?;
    Ctx::background().set_server_setting(THRESHOLD, NEVER)?;
    let _restore = Restore(usual);
    Ok(work())
}

impl Script {
    fn run<'c>(&self, ctx: Ctx<'c>, protocol: CallFlags) -> Result<Reply<'c>> {
        let flags = CallFlags::REPLICATE | CallFlags::RESPECT_MAXMEMORY | protocol;
        let reply = scope::within(&self.call, ctx.database(), self.missing_keys, || {
            ctx.call_script(&self.call.spec.word, flags, Str::as_args(&self.args))
        });
        // The server has looked for the logical keys, and they are never there.
        if reply.misrouted() { Err(MIGRATING) } else { Ok(reply) }
    }

    fn run_later(self, client: Parked, db: i32, protocol: CallFlags, delay: Duration) {
        host::after(delay, move || {
            if self.call.spec.may_replicate() && host::is_paused() {
                // As the server does with a paused command whose client has gone.
                return if !client.is_gone() {
                    self.run_later(client, db, protocol, Duration::from_millis(5))
                };
            }
            let ctx = Ctx::on_database(db).expect("the client had selected it");
            let outcome = self.call.space.check_open().and_then(|()| self.run(ctx, protocol));
            client.answer(move |ctx| match &outcome {
                Ok(reply) => ctx.forward(reply.get()),
                Err(error) => ctx.reply_error(error.line().as_bytes()),
            });
        });
    }
}
