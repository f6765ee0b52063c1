//! An ordinary `MOVE` or `COPY … DB` on Valkey, where our keyspace listener would leave the client
//! in the other database. The command is relayed, so that its database is known and can be pinned.

use super::pending::{self, Pending};
use super::{catalogue, relay};
use crate::error::Result;
use crate::host::{self, Arg, CallFlags, Ctx, Handler, Intercepted, State, Str};
use crate::rewrite::{Args, Effect, Spec, other_database};

#[inline]
pub fn needs_pin(spec: &Spec, args: &(impl Args + ?Sized)) -> bool {
    spec.rule.effect == Some(Effect::CrossDatabase)
        && host::quirks().events_move_clients
        && host::has_key_listeners()
        && spec.accepts(args.count())
        && other_database(spec, args).is_some()
}

pub fn intercept(command: &mut Intercepted, spec: &'static Spec) {
    let in_script = Ctx::background().state().contains(State::IN_SCRIPT);
    if in_script || command.client_id().and_then(host::client_info).is_none() {
        return pending::send(command, pending::stand_in(Some(spec)), Pending::CrossDatabase(spec));
    }
    command.insert(0, Str::new(b"cross"));
    command.insert(0, Str::new(b"ns.relay"));
}

pub fn run(ctx: Ctx, spec: &Spec, args: &[Arg]) -> Result<()> {
    let mut flags = CallFlags::REPLICATE | CallFlags::CLIENT_PROTOCOL | CallFlags::RESPECT_MAXMEMORY;
    flags.set(CallFlags::AS_USER, ctx.user_name().is_some());
    ctx.forward(host::pin_database(ctx.database(), || ctx.call_with(&spec.word, flags, &args[1..])).get());
    Ok(())
}

/// `NS.RELAY CROSS <command>`.
pub struct CrossDatabase;

impl Handler for CrossDatabase {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        let entry = catalogue::current().catalogue.find(args[2].bytes());
        let spec =
            entry.map(|entry| entry.spec).filter(|spec| spec.rule.effect == Some(Effect::CrossDatabase));
        run(ctx, spec.ok_or(relay::INTERNAL)?, &args[2..])
    }

    fn keys(ctx: Ctx, args: &[Arg], report: &mut dyn FnMut(usize, bool)) {
        relay::Relay::keys(ctx, args, report);
    }
}
