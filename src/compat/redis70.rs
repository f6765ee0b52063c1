//! Redis 7.0, whose command filter cannot tell who is calling.
//!
//! So the relay identifies and rewrites every `NS.` command. It may be queued or paused on its way
//! there, and no connection is known to leave a ticket on. Its wrappers travel as a last argument.

use std::cell::Cell;

use once_cell::sync::Lazy;

use crate::error::{Result, error};
use crate::host::{self, Arg, CallFlags, Ctx, Global, Intercepted, Reply, State, Str, User};
use crate::rewrite::{Catalogue, Request, Spec, Wrappers};

/// Starts that argument. Random, so that no value is taken for it. Typing it gains nothing: it asks
/// for no more than wrappers do.
static MARK: Lazy<String> = Lazy::new(|| format!("ns-route-{:016x}:", fastrand::u64(..)));

pub fn append_wrappers(command: &mut Intercepted, wrappers: &[u8]) {
    command.insert(command.count(), Str::new(&[MARK.as_bytes(), wrappers].concat()));
}

/// A paused command passes the filter a second time.
pub fn has_wrappers(command: &Intercepted) -> bool {
    !host::knows_callers() && command.bytes(command.count() - 1).starts_with(MARK.as_bytes())
}

/// What a command asks for that has reached the relay without a ticket, and its own arguments. `sent` is
/// `args` without `NS.RELAY`, and `class` names the subcommand by which a command must come.
pub fn identify<'a, 'c>(
    catalogue: &'c Catalogue,
    args: &[Arg],
    sent: &'a [Arg<'a>],
    class: fn(&Spec) -> &'static str,
) -> Option<(&'c Spec, Wrappers<'a>, &'a [Arg<'a>])> {
    let (last, rest) = sent.split_last().filter(|_| !host::knows_callers())?;
    let carried = last.bytes().strip_prefix(MARK.as_bytes());
    let command = if carried.is_some() { rest } else { sent };
    let words: Vec<&[u8]> = command.iter().take(2).map(|arg| arg.bytes()).collect();
    let Request { spec, start, route } =
        catalogue.request(Some(catalogue.find(words.first()?)?), &*words).ok()?;
    // The server has judged the command by the flags of the relay that it came by.
    let has_right_flags = args.len() == sent.len()
        || (carried.is_some() && args[1].bytes().eq_ignore_ascii_case(class(spec).as_bytes()));
    let own = Wrappers { explicit: route.explicit, ..Wrappers::default() };
    Some((spec, carried.map_or(Some(own), Wrappers::from_bytes)?, command))
        .filter(|_| has_right_flags && start == 0)
}

static TRANSACTIONS: Global<Cell<u64>> = Global::new();

pub fn note_exec() {
    TRANSACTIONS.get().update(|count| count + 1);
}

/// A number that tells the running transaction from the one before.
pub fn transactions() -> u64 {
    TRANSACTIONS.get().get()
}

/// The server aborts if a command that a module calls blocks. From a script, it gives an error instead.
pub fn call_other_module<'c>(ctx: Ctx<'c>, spec: &Spec, flags: CallFlags, command: &[Arg]) -> Reply<'c> {
    let state = ctx.state();
    if state.intersects(State::IN_SCRIPT | State::IN_TRANSACTION) {
        return ctx.call_with(&spec.word, flags, &command[1..]);
    }
    let protocol = if state.contains(State::RESP3) { 3 } else { 2 };
    let source = format!("redis.setresp({protocol}) return redis.pcall(unpack(ARGV))");
    let start = [source.as_bytes(), b"0", spec.word.as_bytes()].map(Str::new);
    let eval = || ctx.call_with(c"EVAL", flags, &[Str::as_args(&start), &command[1..]].concat());
    host::unfiltered(eval)
}

/// A module's commands have no categories, so `+@all -@admin` would let an admin command through.
pub fn check_admin(ctx: Ctx, container: &str, subcommand: &str) -> Result<()> {
    if host::knows_callers() {
        return Ok(());
    }
    let set_user = [b"acl".as_slice(), b"setuser", b"someone"].map(Str::new);
    let by_name = [format!("+{container}"), format!("+{container}|{subcommand}")];
    let allowed = |user: &User| {
        let granted = |rule: &[u8]| by_name.iter().any(|name| name.as_bytes() == rule);
        user.may_run(0, Str::as_args(&set_user))
            || user.rules().split(|byte| b" ()".contains(byte)).any(granted)
    };
    match ctx.user_name().and_then(|name| User::with(name.arg(), allowed)) {
        Some(true) => Ok(()),
        _ => {
            Err(error!("NOPERM this user may neither run ACL SETUSER, nor has it been granted +{container}"))
        }
    }
}
