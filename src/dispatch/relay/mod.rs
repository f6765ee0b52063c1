//! The handler of every `NS.<X>` and of `NS.RELAY`: commands that the server cannot run by itself.

mod data;
mod names;
mod wait;

pub use data::MIGRATING;

use super::catalogue::AT_LOAD;
use super::confine::{self, Call, Origin};
use super::pending::{self, Pending};
use super::{answers, counters, cross_database, script, session, unresolved};
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, Handler, Str};
use crate::rewrite::{Kind, find_keys, is_word};

pub const INTERNAL: Error = Error::fixed("ERR NS.RELAY is the module's own; send the command itself");

/// Tells the relay which namespace the filter has put a command in.
///
/// It is matched by the identity of the command's name, a string that the filter made. That lasts
/// through a transaction, cannot be typed, and leaves the arguments where key specifications expect them.
pub struct Ticket {
    name: Str,
    call: Call,
}

impl Ticket {
    pub fn new(name: Arg, call: Call) -> Self {
        Self { name: name.hold(), call }
    }
}

fn redeem(ctx: Ctx, name: Arg) -> Option<Call> {
    let session = session::find(ctx.client_id())?;
    session.has_run.set(true);
    // Those before it belong to commands that the server has rejected.
    let mut tickets = std::iter::from_fn(|| session.tickets.borrow_mut().pop_front());
    tickets.find(|ticket| ticket.name.arg().identity() == name.identity()).map(|ticket| ticket.call)
}

pub struct Relay;

/// The command itself, which `NS.RELAY` has after its subcommand.
fn inner<'a>(args: &'a [Arg<'a>]) -> &'a [Arg<'a>] {
    if is_word(args[0].bytes(), "ns.relay") { &args[2..] } else { args }
}

impl Handler for Relay {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        counters().relayed.update(|count| count + 1);
        match pending::take(args[0]) {
            Some(Pending::Resolved(call)) => execute(ctx, call, args),
            Some(Pending::Unresolved(asked)) => unresolved::run(ctx, asked, args),
            Some(Pending::CrossDatabase(spec)) => cross_database::run(ctx, spec, args),
            Some(Pending::Refused(error)) => Err(error),
            None => match redeem(ctx, args[0]) {
                Some(call) => execute(ctx, call, inner(args)),
                None => unresolved::run_routed(ctx, args, inner(args)),
            },
        }
    }

    fn keys(ctx: Ctx, args: &[Arg], report: &mut dyn FnMut(usize, bool)) {
        let command = inner(args);
        // Asking for those keys would ask for another's, as deep as a client cares to nest.
        if command.first().is_some_and(|name| is_word(name.bytes(), "ns.relay")) {
            return;
        }
        if command.len() < args.len() {
            return ctx.keys_of(command, &mut |index, written| report(index + 2, written));
        }
        let entry = AT_LOAD.get().and_then(|catalogue| catalogue.find(args[0].bytes()));
        if let Some(entry) = entry.filter(|entry| entry.spec.accepts(args.len())) {
            find_keys(entry.spec, args).keys().for_each(|(index, usage)| report(index, usage.is_written()));
        }
    }
}

/// Runs a command whose keys are stored keys.
pub fn execute(ctx: Ctx, call: Call, args: &[Arg]) -> Result<()> {
    call.space.check_open()?;
    if matches!(call.origin, Origin::Client | Origin::Batched(_)) {
        call.space.spend_command()?;
    }
    match call.spec.rule.kind {
        _ if !confine::uses_data(call.spec, args.len()) => Err(crate::settings::NEEDS_FILTER),
        Kind::Answer(answer) => answers::answer(ctx, answer, call, args),
        Kind::Script => script::run(ctx, call, args),
        _ => {
            let reply = data::attempt(ctx, &call, args)?;
            if !(reply.is_null() && wait::begin(ctx, &call, args)) {
                names::reply(ctx, &call, &reply);
            }
            Ok(())
        }
    }
}
