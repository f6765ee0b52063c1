//! The filter cannot reply, so it turns a command that it refuses into one that gives the error.

use super::counters;
use super::pending::{self, Pending};
use super::session::Session;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Global, Handler, Intercepted, SharedStr, Str};

struct Words {
    relay: SharedStr,
    refuse: SharedStr,
    deny: SharedStr,
}

impl Default for Words {
    fn default() -> Self {
        Self {
            relay: SharedStr::new(b"ns.relay"),
            refuse: SharedStr::new(b"refuse"),
            deny: SharedStr::new(b"deny"),
        }
    }
}

static WORDS: Global<Words> = Global::new();

#[cold]
pub fn refuse(command: &mut Intercepted, session: Option<&Session>, error: &Error) {
    counters().refused.update(|count| count + 1);
    if session.is_none() && host::knows_callers() {
        return pending::send(command, pending::stand_in(None), Pending::Refused(error.clone()));
    }
    (1..command.count()).rev().for_each(|index| command.remove(index));
    let line = error.line();
    if session.is_some_and(Session::in_transaction) {
        // A command of ours would be queued, and the rest would commit. An unknown one is rejected
        // at once and aborts the transaction, and the server's error repeats its name.
        return command.replace(0, Str::new(line.strip_prefix("ERR ").unwrap_or(line).as_bytes()));
    }
    // `REFUSE` needs no permission, so that its message shows. A client that may not have logged in
    // yet gets `DENY`, and so `NOAUTH` instead of a hint at which tenants exist.
    let words = WORDS.get();
    let unproven = session.is_some_and(|session| session.login().name.bytes() == b"default")
        && !line.starts_with("ERR max number of clients");
    command.replace(0, words.relay.share());
    command.insert(1, if unproven { &words.deny } else { &words.refuse }.share());
    command.insert(2, Str::new(line.as_bytes()));
}

/// `NS.RELAY REFUSE <error>` and `NS.RELAY DENY <error>`.
pub struct Refusal;

impl Handler for Refusal {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        // Anyone can type this, and the server keeps a counter for each code word that it sees.
        let line = args[2].bytes();
        if line.len() > 1024
            || !["ERR ", "NOPERM ", "OOM "].iter().any(|code| line.starts_with(code.as_bytes()))
        {
            return Err(super::relay::INTERNAL);
        }
        ctx.reply_error(line);
        Ok(())
    }
}
