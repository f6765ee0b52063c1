//! The handler of every `NS.<X>` and of `NS.RELAY`.

use std::cell::RefCell;
use std::rc::Rc;

use super::attempt::attempt;
use super::data::Outcome;
use super::{large, names, script, wait};
use crate::compat::{redis70, valkey};
use crate::dispatch::call::{Batch, Call, Errand, Origin, Ticket};
use crate::dispatch::counters::counters;
use crate::dispatch::credential::Credential;
use crate::dispatch::script::source;
use crate::dispatch::{answers, argv, catalogue, handoff, metering, pipeline, throttle};
use crate::error::{Error, Result};
use crate::host::{self, Arg, CallFlags, Ctx, Global, Handler, State, Str};
use crate::policy::Moment;
use crate::rewrite::{Effect, Flags, Kind, Route, Spec, Wrappers, is_word};
use crate::settings::NEEDS_FILTER;
use crate::spaces;
use crate::usage::expiry;

const INTERNAL: Error = Error::fixed("ERR NS.RELAY is the module's own; send the command itself");

pub struct Relay;

impl Handler for Relay {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        counters().relayed.update(|count| count + 1);
        let sent = if is_word(args[0].bytes(), "ns.relay") { &args[2..] } else { args };
        let Some(Ticket { errand, args: held, .. }) = handoff::redeem(|| ctx.client_id(), args[0]) else {
            let catalogue = &catalogue::current().catalogue;
            if sent.len() < args.len() && is_word(args[1].bytes(), "cross") {
                let spec = catalogue.find(sent[0].bytes()).map(|entry| entry.spec);
                return keep_database(
                    ctx,
                    spec.filter(|spec| spec.rule.effect == Some(Effect::CrossDatabase)).ok_or(INTERNAL)?,
                    sent,
                );
            }
            let (spec, wrappers, command) =
                redis70::identify(catalogue, args, sent, handoff::relay_class).ok_or(INTERNAL)?;
            return identify(ctx, spec, wrappers, command);
        };
        let command = held.as_deref().map_or(sent, Str::as_args);
        match errand {
            Errand::Run(call) if handoff::has_carrier(call.spec) => {
                answers::channels::carry(ctx, call, command, args)
            }
            Errand::Run(call) => execute(ctx, call, command),
            Errand::Identify(spec, wrappers) => {
                identify(ctx, spec, Wrappers::from_bytes(&wrappers).ok_or(INTERNAL)?, command)
            }
            Errand::Refuse(error) => Err(error),
            Errand::KeepDatabase(spec) => keep_database(ctx, spec, command),
        }
    }
}

fn keep_database(ctx: Ctx, spec: &Spec, command: &[Arg]) -> Result<()> {
    let mut flags = CallFlags::REPLICATE | CallFlags::CLIENT_PROTOCOL | CallFlags::RESPECT_MAXMEMORY;
    flags.set(CallFlags::AS_USER, ctx.user_name().is_some());
    ctx.forward(
        valkey::keeping_database(ctx, spec, command, || ctx.call_with(&spec.word, flags, &command[1..]))
            .get(),
    );
    Ok(())
}

/// Where the filter cannot see a transaction, the verdict on its first write holds for the others.
#[derive(Default)]
struct Running {
    /// Of `redis70::transactions`.
    number: u64,
    batch: Rc<Batch>,
    refusal: Option<Error>,
}

static TRANSACTION: Global<RefCell<Running>> = Global::new();

/// Identifies and rewrites a command whose caller the filter could not tell, and runs it.
fn identify(ctx: Ctx, spec: &'static Spec, wrappers: Wrappers, command: &[Arg]) -> Result<()> {
    if !spec.accepts(command.len()) {
        return Err(spec.wrong_arity());
    }
    let user = ctx.user_name().ok_or(Error::fixed("NOPERM this client has no user, and so no namespace"))?;
    let credential = Credential::recent(user);
    let (space, commands, client) = (credential.space(wrappers)?, catalogue::current(), ctx.client_id());
    let route = Route { shadow: wrappers.shadow, explicit: wrappers.explicit, ..Route::default() };
    let mut call =
        Call { spec, commands, space, credential, client, route, origin: Origin::Client, paid: false };
    metering::charge_late(&call);
    let mut stored = argv::owned(command);
    let keys = pipeline::plan(&stored, &call)?;
    argv::add_prefix(&mut stored, &keys, &call.space.prefix);

    source::admit_script(&call, &stored, Moment::Next)?;
    if call.space.shadow {
        spaces::note_shadow_client(client);
    }
    if spec.rule.kind == Kind::Publish && handoff::has_carrier(spec) {
        return answers::channels::carry(ctx, call, Str::as_args(&stored), command);
    }
    let is_write = spec.flags.contains(Flags::WRITE) || spec.rule.kind == Kind::Script;
    if host::knows_callers()
        || !(is_write && call.space.is_guarded() && ctx.state().contains(State::IN_TRANSACTION))
    {
        return execute(ctx, call, Str::as_args(&stored));
    }
    let running = TRANSACTION.get();
    if running.borrow().number != redis70::transactions() {
        running.replace(Running { number: redis70::transactions(), ..Running::default() });
    }
    running.borrow().refusal.clone().map_or(Ok(()), Err)?;
    call.origin = Origin::Batched(running.borrow().batch.clone());
    execute(ctx, call, Str::as_args(&stored))
        .inspect_err(|error| running.borrow_mut().refusal = Some(error.clone()))
}

/// Runs a command whose keys are stored keys.
fn execute(ctx: Ctx, call: Call, args: &[Arg]) -> Result<()> {
    metering::relayed(call, |call| perform(ctx, call, args))
}

fn perform(ctx: Ctx, mut call: Call, args: &[Arg]) -> Result<()> {
    expiry::catch_up();
    call.space.check_open()?;
    call.pay()?;
    match call.spec.rule.kind {
        _ if !call.spec.uses_data(args.len()) => Err(NEEDS_FILTER),
        Kind::Answer(answer) => answers::answer(ctx, answer, call, args),
        Kind::Script => script::run(ctx, &call, args),
        _ => {
            match attempt(ctx, &call, args)? {
                Outcome::Called(reply) if reply.is_null() && wait::begin(ctx, &call, args) => {}
                Outcome::AwaitsCopies(keys) => large::after_copies(ctx, &call, args, keys)?,
                outcome => names::reply(ctx, &call, &outcome),
            }
            Ok(())
        }
    }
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
            return Err(INTERNAL);
        }
        throttle::reply_error(ctx, line);
        Ok(())
    }
}
