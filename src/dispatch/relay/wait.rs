//! Blocking commands. The client waits on the stored keys, in the server's own queue, and each
//! time one of them is ready the command is tried again without blocking.

use super::attempt::attempt;
use super::data::Outcome;
use super::names;
use crate::dispatch::argv;
use crate::dispatch::call::Call;
use crate::host::{Arg, CallFlags, Ctx, KeyType, State, Str, Waiter};
use crate::rewrite::{Flags, Shape, find_keys, stream_ids, timeout_ms};
use crate::shadow::readthrough;

struct Waiting {
    call: Call,
    args: Vec<Str>,
    wanted: KeyType,
    /// A consumer group's reader gets an error when its stream goes.
    ends_with_key: bool,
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
    ctx.wait_for_keys(
        &keys,
        timeout.clamp(0, i64::MAX / 2),
        ends_with_key,
        Waiting { call: call.clone(), args, wanted, ends_with_key },
    );
    true
}

/// `$` means the last entry now. On a later try it would mean the entry that we waited for.
fn pin_last_ids(ctx: Ctx, call: &Call, args: &mut [Str]) {
    let ids = stream_ids(args);
    let last_entry = [b"+".as_slice(), b"-", b"COUNT", b"1"].map(Str::new);
    for index in ids.clone() {
        if crate::rewrite::is_word(args[index].bytes(), "$") {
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
        match self.call.space.check_open().and_then(|()| attempt(ctx, &self.call, Str::as_args(&self.args))) {
            Ok(Outcome::Called(reply)) if reply.is_null() => return false,
            Ok(outcome) => names::reply(ctx, &self.call, &outcome),
            Err(error) => ctx.reply_error(error.line().as_bytes()),
        }
        true
    }

    fn time_out(&self, ctx: Ctx) {
        ctx.reply_null_array();
    }
}
