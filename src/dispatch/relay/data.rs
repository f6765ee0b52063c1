//! One try at a relayed data command: read-through, the guard, the call, and TTLs after it.

use smallvec::SmallVec;

use crate::dispatch::confine::{Call, Origin};
use crate::dispatch::guard::{self, Write};
use crate::dispatch::{catalogue, cross_database};
use crate::error::{Error, Result};
use crate::host::{self, Arg, CallFlags, Ctx, KeyAccess, Reply, Str};
use crate::rewrite::{Expiry, KeyRule, KeyUse, Keys, Kind, TtlEdit, find_keys, ttl_edit};
use crate::shadow::readthrough;
use crate::usage::{self, Touch, expiry};

pub const MIGRATING: Error = Error::fixed("TRYAGAIN the slot of these keys is being migrated");

/// A production key that shows through the argument at this position.
struct Shown {
    index: usize,
    written: bool,
    production: Str,
}

/// Never blocks: a command that would wait replies nil.
#[inline]
pub fn attempt<'c>(ctx: Ctx<'c>, call: &Call, args: &[Arg]) -> Result<Reply<'c>> {
    let Call { spec, space, .. } = call;
    if guard::applies(spec, space) || space.reads_through() || matches!(spec.rule.keys, KeyRule::Sort) {
        attempt_with_keys(ctx, call, args)
    } else {
        run(ctx, call, args, false)
    }
}

/// Makes the call, which the server checks against the caller's ACL unless that has been done.
#[inline]
fn run<'c>(ctx: Ctx<'c>, call: &Call, command: &[Arg], authorized: bool) -> Result<Reply<'c>> {
    let Call { spec, login, origin, .. } = call;
    let mut flags = CallFlags::REPLICATE | CallFlags::CLIENT_PROTOCOL;
    if !(authorized || login.is_vouched_for() || matches!(origin, Origin::Script(_))) {
        flags |= CallFlags::AS_USER;
    }
    let run = || ctx.call_with(&spec.word, flags, &command[1..]);
    let reply = if cross_database::needs_pin(spec, command) {
        host::pin_database(ctx.database(), run)
    } else {
        run()
    };
    match reply.error() {
        Some(_) if reply.denied() && !host::knows_callers() => Err(login.denial(spec)),
        Some(_) if reply.misrouted() => Err(MIGRATING),
        None if reply.is_lost() => {
            Err(Error::fixed("WRONGTYPE Operation against a key holding the wrong kind of value"))
        }
        _ => Ok(reply),
    }
}

#[inline(never)]
fn attempt_with_keys<'c>(ctx: Ctx<'c>, call: &Call, args: &[Arg]) -> Result<Reply<'c>> {
    let Call { spec, space, .. } = call;
    let keys = if spec.rule.kind == Kind::Data { find_keys(spec, args) } else { Keys::default() };
    let shown = if guard::reads_through(args, &keys, space) {
        showing_through(ctx, call, args, &keys)
    } else {
        Vec::new()
    };

    // The server's own check cannot be used on `SORT`, which it refuses without `~*`, nor with
    // production keys in the place of the caller's.
    let authorized = keys.any(KeyUse::PATTERN) || !shown.is_empty();
    if authorized {
        authorize(call, args, &keys, &shown)?;
    }

    let less_than;
    let mut command: SmallVec<[Arg; 8]> = args.into();
    shown.iter().filter(|key| !key.written).for_each(|key| command[key.index] = key.production.arg());
    let copies = || shown.iter().filter(|key| key.written);
    let write = (guard::applies(spec, space) || copies().next().is_some())
        .then(|| Write::inspect(&*command, &keys, call, ctx.database(), false));
    let mut write = write.transpose()?;
    let policy = write.as_ref().and_then(|_| space.ttl_policy());
    if let Some(write) = &mut write {
        for key in copies() {
            write.need.grows = true;
            write.need.bytes += usage::measure(ctx, key.production.arg()).unwrap_or(0);
        }
        write.admit(true)?;
    }
    for key in copies() {
        readthrough::copy(ctx, key.production.arg(), args[key.index])?;
        policy.inspect(|&policy| expiry::enforce(ctx, args[key.index], policy));
        let copy = (args[key.index], args[key.index].bytes());
        space.for_each_account(|account| account.touch(ctx.database(), copy, Touch::UNKNOWN, || None));
    }
    if policy.is_some_and(|policy| ttl_edit(spec, args, policy, host::now_ms) == TtlEdit::NxToLt) {
        less_than = Str::new(b"LT");
        command[3..].fill(less_than.arg());
    }

    let reply = run(ctx, call, &command, authorized)?;
    if let Some(write) = write.filter(|_| !reply.denied()) {
        write.charge(args);
        // With no maximum, a tenant may lift the default TTL.
        if let Some(policy) =
            policy.filter(|policy| policy.max.is_some() || spec.rule.expiry != Expiry::Persist)
        {
            for target in write.targets() {
                Ctx::on_database(target.db).inspect(|&ctx| expiry::enforce(ctx, args[target.index], policy));
            }
        }
    }
    Ok(reply)
}

fn showing_through(ctx: Ctx, call: &Call, args: &[Arg], keys: &Keys) -> Vec<Shown> {
    // `PFCOUNT` writes its key and still runs on a replica, where nothing can be copied.
    let can_copy = !ctx.state().contains(host::State::READ_ONLY);
    let mut copied = foldhash::HashSet::default();
    let shown = keys.keys().filter_map(|(index, usage)| {
        let production = readthrough::showing_through(ctx, &call.space.prefix, args[index])?;
        let written = usage.is_written() && can_copy;
        (!written || copied.insert(args[index].bytes())).then_some(Shown { index, written, production })
    });
    shown.collect()
}

fn authorize(call: &Call, args: &[Arg], keys: &Keys, shown: &[Shown]) -> Result<()> {
    let Call { spec, login, .. } = call;
    login.check_command(spec, catalogue::current().native_name(spec).arg(), args)?;
    let patterns = keys.all().filter(|(_, usage)| usage.contains(KeyUse::PATTERN)).map(|(index, _)| {
        let pattern = args[index].bytes();
        let star = memchr::memchr(b'*', pattern).unwrap_or(pattern.len());
        let field = memchr::memmem::find(&pattern[star..], b"->").map_or(pattern.len(), |arrow| star + arrow);
        Str::new(&pattern[..field])
    });
    // Reading production is what a shadow login is given read-through for. Anyone else needs the right to.
    let production = shown.iter().filter(|_| !login.is_shadow()).map(|key| key.production.arg().hold());
    let also_read: Vec<Str> = patterns.chain(production).collect();
    if login.may_access(also_read.iter().map(Str::arg), KeyAccess::Read) {
        Ok(())
    } else {
        Err(login.denial(spec))
    }
}
