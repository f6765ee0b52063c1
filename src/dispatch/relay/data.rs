//! A relayed data command: decide, run and settle.

use crate::compat::{redis70, valkey};
use crate::dispatch::argv;
use crate::dispatch::call::Call;
use crate::dispatch::room;
use crate::dispatch::world::{self, Setting};
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Arg, CallFlags, Ctx, KeyAccess, Parked, Reply, State, Str};
use crate::policy::overlay::{LARGE_BYTES, LARGE_ELEMENTS};
use crate::policy::{self, Edit, Run, Verdict, Write};
use crate::rewrite::{Flags, KeyRule, KeyUse, Keys, unsorted_option};

pub const MIGRATING: Error = Error::fixed("TRYAGAIN the slot of these keys is being migrated");

pub enum Outcome<'c> {
    Called(Reply<'c>),
    Integer(i64),
    /// The client waits, and will get its reply.
    Parked,
    /// It has not run: these have to be copied first.
    AwaitsCopies(Vec<Large>),
}

/// A production key that is too large to copy within a command.
pub struct Large {
    pub db: i32,
    pub key: Str,
    pub production: Str,
    pub bytes: u64,
}

impl Large {
    pub fn refusal(&self) -> Error {
        error!(
            "ERR {} is too large to copy here (over {LARGE_ELEMENTS} elements or {} MB); first write to it outside scripts and transactions",
            quoted(self.production.bytes()),
            LARGE_BYTES >> 20
        )
    }
}

/// Checks the command against the caller's ACL, with the keys that `SORT` may build and these of production.
pub fn authorize<'k>(
    db: i32,
    call: &Call,
    args: &[Arg],
    keys: &Keys,
    production: impl IntoIterator<Item = Arg<'k>>,
) -> Result<()> {
    // The registry's ACL allows every such read, and the server has checked the keys of its twin.
    let is_plain_read =
        call.spec.is_routine && call.spec.flags.contains(Flags::READONLY) && !call.in_script();
    if !(is_plain_read && call.spec.only_key(args.len()).is_some() && call.credential.has_registry_acl()) {
        call.check_acl(db, args)?;
    }
    let patterns = keys.all().filter(|(_, usage)| usage.contains(KeyUse::PATTERN)).map(|(index, _)| {
        let pattern = args[index].bytes();
        let star = memchr::memchr(b'*', pattern).unwrap_or(pattern.len());
        let field = memchr::memmem::find(&pattern[star..], b"->").map_or(pattern.len(), |arrow| star + arrow);
        Str::new(&pattern[..field])
    });
    // Reading production is what a shadow login is given read-through for. Anyone else needs the right to.
    let production = production.into_iter().filter(|_| !call.credential.is_shadow()).map(Arg::hold);
    let also_read: Vec<Str> = patterns.chain(production).collect();
    if also_read.is_empty() || call.credential.may_access(db, also_read.iter().map(Str::arg), KeyAccess::Read)
    {
        Ok(())
    } else {
        Err(call.credential.denial(call.spec))
    }
}

/// `flags` say in which protocol it replies, and whether the server has yet to check it against the caller's ACL.
#[inline]
pub fn run<'c>(
    ctx: Ctx<'c>,
    call: &Call,
    args: &[Arg],
    keys: &Keys,
    setting: Setting,
    mut flags: CallFlags,
) -> Result<Outcome<'c>> {
    if call.in_script() || call.credential.is_vouched_for() {
        flags.remove(CallFlags::AS_USER);
    }
    let (write, edit) = match world::decide(call, args, keys, setting)? {
        Verdict::Run(Run { write, edit, .. }) => (Some(write), edit),
        Verdict::Pass | Verdict::Relay(_) => (None, Edit::None),
        Verdict::Reply(number) if !flags.contains(CallFlags::AS_USER) => return Ok(Outcome::Integer(number)),
        Verdict::Reply(number) => {
            return call.check_acl(ctx.database(), args).map(|()| Outcome::Integer(number));
        }
    };
    write.as_ref().map(|write| room::admit_write(call, args, write, true)).transpose()?;
    // The looks at keys have moved the background context, on which a command runs after a large copy.
    setting.db.map(|db| ctx.select(db));
    let edited = (edit != Edit::None || (call.in_script() && matches!(call.spec.rule.keys, KeyRule::Sort)))
        .then(|| {
            let mut edited = argv::owned(args);
            argv::apply(&mut edited, edit);
            sort_as_a_script_does(ctx, call, &mut edited);
            edited
        });
    let reply =
        invoke(ctx, call, edited.as_deref().map_or(args, Str::as_args), flags | CallFlags::REPLICATE)?;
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
fn invoke<'c>(ctx: Ctx<'c>, call: &Call, command: &[Arg], flags: CallFlags) -> Result<Reply<'c>> {
    let spec = call.spec;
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
    // All are looked at first: a key may be named twice.
    let corrections = write.targets.iter().filter_map(|target| {
        let deadline = room::look(target.db, args[target.index])?.deadline;
        Some((target, policy::after_relay(call.spec, target, deadline, policy, host::now_ms())?))
    });
    for (target, deadline) in corrections.collect::<smallvec::SmallVec<[_; 2]>>() {
        Ctx::on_database(target.db).inspect(|ctx| ctx.expire_at(args[target.index], deadline));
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
