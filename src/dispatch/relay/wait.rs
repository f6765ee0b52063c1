//! Blocking commands. The client waits on the stored keys, in the server's own queue, and each
//! time one of them is ready the command is tried again without blocking.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::attempt::attempt;
use super::data::Outcome;
use super::{large, names};
use crate::dispatch::argv;
use crate::dispatch::call::Call;
use crate::host::{self, Arg, CallFlags, Ctx, KeyType, State, Str, Waiter};
use crate::rewrite::{Flags, Shape, find_keys, is_word, stream_ids, timeout_ms};
use crate::shadow::readthrough;
use crate::tasks;

/// Between two tries of a command that may become ready without a write to its keys.
const RETRY: Duration = Duration::from_millis(100);

struct Waiting {
    call: Call,
    args: Vec<Str>,
    wanted: KeyType,
    /// A consumer group's reader gets an error when its stream goes.
    ends_with_key: bool,
    watched: Rc<Watched>,
}

struct Watched {
    db: i32,
    keys: Vec<Str>,
    is_polled: Cell<bool>,
}

impl Watched {
    /// Has the command tried now and then, for as long as its client waits.
    fn poll(self: &Rc<Self>) {
        if self.is_polled.replace(true) {
            return;
        }
        let watched = Rc::downgrade(self);
        tasks::spawn(async move {
            while let Some(watched) = {
                tasks::sleep(RETRY).await;
                watched.upgrade()
            } {
                let ctx = Ctx::on_database(watched.db).expect("a client is in it");
                watched.keys.iter().for_each(|key| ctx.wake_waiters(key.arg()));
            }
        });
    }
}

/// Blocks the client of a command that has found nothing; false if it is not one that waits.
pub fn begin(ctx: Ctx, call: &Call, args: &[Arg]) -> bool {
    let spec = call.spec;
    let timeout = spec.rule.wait.and_then(|wait| timeout_ms(wait, args));
    let Some(timeout) = timeout.filter(|_| !ctx.state().intersects(State::CANNOT_WAIT)) else { return false };
    // `BLMOVE` waits for its source alone.
    let sources = if spec.rule.reply == Shape::Nowhere { 1 } else { usize::MAX };
    let keys: Vec<Arg> = find_keys(spec, args).keys().take(sources).map(|(index, _)| args[index]).collect();
    let wanted = match () {
        () if spec.in_category("stream") => KeyType::Stream,
        () if spec.in_category("sortedset") => KeyType::SortedSet,
        () => KeyType::List,
    };
    let mut args = argv::owned(args);
    if wanted == KeyType::Stream {
        pin_last_ids(ctx, call, &mut args);
    }
    let ends_with_key = wanted == KeyType::Stream && spec.flags.contains(Flags::WRITE);
    let held = keys.iter().map(|key| key.hold()).collect();
    let watched = Rc::new(Watched { db: ctx.database(), keys: held, is_polled: Cell::new(false) });
    // A pending entry becomes idle with time alone.
    if ends_with_key && args[..stream_ids(&args).start].iter().any(|arg| is_word(arg.bytes(), "claim")) {
        watched.poll();
    }
    ctx.wait_for_keys(
        &keys,
        timeout.clamp(0, i64::MAX / 2),
        ends_with_key,
        Waiting { call: call.clone(), args, wanted, ends_with_key, watched },
    );
    true
}

/// `$` means the last entry now. On a later try it would mean the entry that we waited for.
fn pin_last_ids(ctx: Ctx, call: &Call, args: &mut [Str]) {
    let ids = stream_ids(args);
    let last_entry = [b"+".as_slice(), b"-", b"COUNT", b"1"].map(Str::new);
    for index in ids.clone() {
        if is_word(args[index].bytes(), "$") {
            let key = args[index - ids.len()].arg();
            let production =
                call.space.shadow.then(|| readthrough::showing_through(ctx, &call.space, key)).flatten();
            let query = [&[production.as_ref().map_or(key, Str::arg)], Str::as_args(&last_entry)].concat();
            let reply = ctx.call_with(c"XREVRANGE", CallFlags::empty(), &query);
            args[index] =
                Str::new(reply.get().item(0).and_then(|entry| entry.item(0)).map_or(b"0-0", |id| id.bytes()));
        }
    }
}

impl Waiter for Waiting {
    fn try_serve(&self, ctx: Ctx, key: Arg) -> bool {
        if !self.ends_with_key && ctx.peek(key).is_none_or(|state| state.kind != self.wanted) {
            return false;
        }
        // A transaction that fills the key may also start a pause, in which a write aborts the server.
        if self.call.spec.flags.contains(Flags::WRITE) && host::is_paused() {
            self.watched.poll();
            return false;
        }
        match self.call.space.check_open().and_then(|()| attempt(ctx, &self.call, Str::as_args(&self.args))) {
            Ok(Outcome::Called(reply)) if reply.is_null() => return false,
            Ok(Outcome::AwaitsCopies(keys)) => {
                large::copy_ahead(&self.call, keys);
                self.watched.poll();
                return false;
            }
            Ok(outcome) => names::reply(ctx, &self.call, &outcome),
            Err(error) => ctx.reply_error(error.line().as_bytes()),
        }
        true
    }

    fn time_out(&self, ctx: Ctx) {
        ctx.reply_null_array();
    }
}
