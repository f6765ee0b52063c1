//! One try at a relayed data command: decide, run and settle.

use crate::compat::{redis70, valkey};
use crate::dispatch::argv;
use crate::dispatch::call::Call;
use crate::dispatch::room;
use crate::dispatch::world::{self, Setting};
use crate::error::{Error, Result};
use crate::host::{self, Arg, CallFlags, Ctx, KeyAccess, Parked, Reply, State, Str};
use crate::policy::{self, Edit, Moment, Run, Verdict, Write};
use crate::rewrite::{Flags, KeyRule, KeyUse, Keys, Kind, find_keys, unsorted_option};
use crate::shadow::readthrough;
use crate::spaces::flush;
use crate::usage::{self, Need, Touch, When};

pub const MIGRATING: Error = Error::fixed("TRYAGAIN the slot of these keys is being migrated");

pub enum Outcome<'c> {
    Called(Reply<'c>),
    Integer(i64),
    /// The client waits, and will get its reply.
    Parked,
}

/// Does not wait for keys: a command that would, replies nil.
#[inline]
pub fn attempt<'c>(ctx: Ctx<'c>, call: &Call, args: &[Arg]) -> Result<Outcome<'c>> {
    let keys = if call.spec.rule.kind == Kind::Data { find_keys(call.spec, args) } else { Keys::default() };
    if flush::is_pending() {
        keys.keys().for_each(|(index, _)| flush::touch(args[index]));
        if keys.any(KeyUse::PATTERN) {
            flush::finish(&call.space);
        }
    }
    if call.space.reads_through() {
        return read_through(ctx, call, args, &keys);
    }
    // The server's own check cannot be used on `SORT`, which it refuses without `~*`.
    let authorized = keys.any(KeyUse::PATTERN);
    if authorized {
        authorize(ctx, call, args, &keys, [])?;
    }
    run(ctx, call, args, &keys, Setting::new(Moment::Relayed, Some(ctx.database())), authorized)
}

fn read_through<'c>(ctx: Ctx<'c>, call: &Call, args: &[Arg], keys: &Keys) -> Result<Outcome<'c>> {
    let can_copy = !ctx.state().contains(State::READ_ONLY);
    let shown: Vec<_> = keys
        .keys()
        .filter_map(|(index, usage)| {
            Some((
                index,
                usage.is_written() && can_copy,
                readthrough::showing_through(ctx, &call.space, args[index])?,
            ))
        })
        .collect();
    authorize(ctx, call, args, keys, shown.iter().map(|key| key.2.arg()))?;
    let mut command = args.to_vec();
    for (index, written, production) in &shown {
        if !written {
            command[*index] = production.arg();
        } else if ctx.peek(args[*index]).is_none() {
            let bytes = usage::measure(ctx, production.arg()).unwrap_or(0);
            room::admit(
                &call.space,
                Need { grows: true, bytes, new_keys: 1, ..Need::default() },
                bytes,
                When::Within,
            )?;
            readthrough::copy(ctx, production.arg(), args[*index])?;
            let deadline = ctx.peek(args[*index]).and_then(|state| state.deadline);
            call.space
                .ttl_policy()
                .and_then(|policy| policy.correction(deadline, host::now_ms()))
                .inspect(|&at| ctx.expire_at(args[*index], at));
            call.space.touch(ctx.database(), (args[*index], args[*index].bytes()), Touch::UNKNOWN, || None);
        }
    }
    let setting = Setting {
        shows_production: !shown.is_empty(),
        ..Setting::new(Moment::Relayed, Some(ctx.database()))
    };
    run(ctx, call, &command, keys, setting, true)
}

/// Checks the command against the caller's ACL, with the keys that `SORT` may build and these of production.
pub fn authorize<'k>(
    ctx: Ctx,
    call: &Call,
    args: &[Arg],
    keys: &Keys,
    production: impl IntoIterator<Item = Arg<'k>>,
) -> Result<()> {
    call.check_acl(ctx.database(), args)?;
    let patterns = keys.all().filter(|(_, usage)| usage.contains(KeyUse::PATTERN)).map(|(index, _)| {
        let pattern = args[index].bytes();
        let star = memchr::memchr(b'*', pattern).unwrap_or(pattern.len());
        let field = memchr::memmem::find(&pattern[star..], b"->").map_or(pattern.len(), |arrow| star + arrow);
        Str::new(&pattern[..field])
    });
    // Reading production is what a shadow login is given read-through for. Anyone else needs the right to.
    let production = production.into_iter().filter(|_| !call.credential.is_shadow()).map(Arg::hold);
    let also_read: Vec<Str> = patterns.chain(production).collect();
    if also_read.is_empty()
        || call.credential.may_access(ctx.database(), also_read.iter().map(Str::arg), KeyAccess::Read)
    {
        Ok(())
    } else {
        Err(call.credential.denial(call.spec))
    }
}

/// Unless it is `authorized`, the server checks the call against the caller's ACL.
#[inline]
pub fn run<'c>(
    ctx: Ctx<'c>,
    call: &Call,
    args: &[Arg],
    keys: &Keys,
    setting: Setting,
    authorized: bool,
) -> Result<Outcome<'c>> {
    let authorized = authorized || call.in_script() || call.credential.is_vouched_for();
    let (write, edit) = match world::decide(call, args, keys, setting)? {
        Verdict::Run(Run { write, edit, .. }) => (Some(write), edit),
        Verdict::Pass | Verdict::Relay(_) => (None, Edit::None),
        Verdict::Reply(number) if authorized => return Ok(Outcome::Integer(number)),
        Verdict::Reply(number) => {
            return call.check_acl(ctx.database(), args).map(|()| Outcome::Integer(number));
        }
    };
    write.as_ref().map(|write| room::admit_write(call, args, write, true)).transpose()?;
    let edited = (edit != Edit::None || (call.in_script() && matches!(call.spec.rule.keys, KeyRule::Sort)))
        .then(|| {
            let mut edited = argv::owned(args);
            argv::apply(&mut edited, edit);
            sort_as_a_script_does(ctx, call, &mut edited);
            edited
        });
    let reply = invoke(ctx, call, edited.as_deref().map_or(args, Str::as_args), authorized)?;
    if let Some(write) = write.as_ref().filter(|_| !reply.denied()) {
        settle(call, args, write);
    }
    if reply.is_promise() { await_reply(ctx, call, args, write, reply) } else { Ok(Outcome::Called(reply)) }
}

/// A script gets a set sorted even when it says `BY nosort`, and the relay's own client is no script.
fn sort_as_a_script_does(ctx: Ctx, call: &Call, args: &mut Vec<Str>) {
    let is_of_set =
        |key: &Str| ctx.call_with(c"TYPE", CallFlags::empty(), &[key.arg()]).get().bytes() == b"set";
    if matches!(call.spec.rule.keys, KeyRule::Sort) && is_of_set(&args[1]) {
        while let Some(at) = unsorted_option(args) {
            args.splice(at..at + 2, [Str::new(b"ALPHA")]);
        }
    }
}

#[inline]
fn invoke<'c>(ctx: Ctx<'c>, call: &Call, command: &[Arg], authorized: bool) -> Result<Reply<'c>> {
    let spec = call.spec;
    let mut flags = CallFlags::REPLICATE | CallFlags::CLIENT_PROTOCOL;
    flags.set(CallFlags::AS_USER, !authorized);
    // Another module may block its client whatever it is told, and the server aborts if that was not allowed.
    let reply = match spec.flags.contains(Flags::MODULE) {
        true if !host::knows_callers() => redis70::call_other_module(ctx, spec, flags, command),
        true => ctx.call_with(&spec.word, flags | CallFlags::MAY_BLOCK, &command[1..]),
        false => {
            valkey::keeping_database(ctx, spec, command, || ctx.call_with(&spec.word, flags, &command[1..]))
        }
    };
    match reply.error() {
        Some(_) if reply.denied() && !host::knows_callers() => Err(call.credential.denial(spec)),
        Some(_) if reply.misrouted() => Err(MIGRATING),
        _ => valkey::lost_error(&reply).map_or(Ok(reply), Err),
    }
}

fn settle(call: &Call, args: &[Arg], write: &Write) {
    room::book(call, args, write);
    let Some(policy) = call.space.ttl_policy() else { return };
    for target in &write.targets {
        let key = args[target.index];
        let state = room::look(target.db, key);
        let deadline = state
            .and_then(|state| policy::after_relay(call.spec, target, state.deadline, policy, host::now_ms()));
        Ctx::on_database(target.db).zip(deadline).inspect(|&(ctx, deadline)| ctx.expire_at(key, deadline));
    }
}

/// Another module is working on the command in the background.
#[cold]
fn await_reply<'c>(
    ctx: Ctx<'c>,
    call: &Call,
    args: &[Arg],
    write: Option<Write>,
    promise: Reply,
) -> Result<Outcome<'c>> {
    let client: Option<Parked> = (!ctx.state().intersects(State::CANNOT_WAIT)).then(|| ctx.park());
    let outcome = client.as_ref().map(|_| Outcome::Parked);
    let (call, args) = (call.clone(), argv::owned(args));
    promise.when_fulfilled(move |reply| {
        write.filter(|_| !host::is_paused()).inspect(|write| settle(&call, Str::as_args(&args), write));
        client
            .into_iter()
            .zip([reply])
            .for_each(|(client, reply)| client.answer(move |ctx| ctx.forward(reply.get())));
    });
    outcome.ok_or(Error::fixed(
        "ERR this command goes on in the background, and its caller cannot wait for the reply",
    ))
}
