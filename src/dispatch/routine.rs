//! The short way for nearly all traffic: a command with one key, from a sender that has nothing else
//! going on. It takes the same steps as `pipeline::serve`, without asking what cannot be the case.

use super::argv;
use super::call::Call;
use super::catalogue::Commands;
use super::counters::counters;
use super::pipeline::{self, Sender};
use super::session::Session;
use super::world::{self, Setting};
use super::{handoff, lookahead};
use crate::channels::tracking;
use crate::error::Result;
use crate::host::{self, Intercepted};
use crate::namespace::RESERVED;
use crate::policy::{Moment, Verdict};
use crate::rewrite::{Args, Flags, KeyUse, Keys, Request};
use crate::spaces::{self, Space, flush};
use crate::usage::cpu;

/// The use of the command's key, if it may go this way.
#[inline(always)]
fn key_of(command: &Intercepted, Request { spec, start, .. }: &Request) -> Option<KeyUse> {
    spec.routine_key(command.count() - start)
        .filter(|_| !flush::is_pending() && command.at(start + 1).first() != RESERVED.first())
}

/// Returns false, with the command as it was, if that has to take the long way.
#[inline(always)]
pub fn from_connection(
    command: &mut Intercepted,
    commands: &'static Commands,
    request: Request<'static>,
    session: &Session,
) -> bool {
    let Request { spec, start, route } = request;
    let Some(usage) = key_of(command, &request).filter(|_| session.is_quiet() && !host::is_yielding()) else {
        return false;
    };
    let Some(space) = session.same_space(route, command) else { return false };
    if !space.is_open() || (space.is_guarded() && host::is_paused()) {
        return false;
    }
    cpu::charge(session.id, Some(&space.cpu));
    argv::unwrap(command, start);
    lookahead::prefetch(command, spec, &space, &commands.catalogue);
    let mut call = session.call(spec, commands, space, route);
    let setting = || Setting::new(Moment::Next, Some(session.database()));
    let sender =
        || Sender { setting: setting(), session: Some(session), watch: &session.watch, unchecked: false };
    argv::prefix_one(command, 1, &call.space.prefix);
    if let Err(error) = call.pay().and_then(|()| serve(command, &call, usage, sender)) {
        handoff::refuse(command, Some(session), &error);
    }
    true
}

/// The same for a script's call without wrappers. `script` is the script's own call.
#[inline(always)]
pub fn from_script<'a>(
    command: &mut Intercepted,
    commands: &'static Commands,
    script: &Call,
    request: Request<'static>,
    sender: impl Fn() -> Sender<'a>,
) -> Option<Result<()>> {
    let usage = key_of(command, &request).filter(|_| !tracking::is_in_use())?;
    let call = Call { spec: request.spec, route: request.route, commands, ..script.clone() };
    argv::prefix_one(command, 1, &call.space.prefix);
    let Sender { setting, unchecked, .. } = sender();
    let allowed = if unchecked { call.check_acl(setting.db.unwrap_or(0), command) } else { Ok(()) };
    Some(allowed.and_then(|()| serve(command, &call, usage, sender)))
}

/// Takes the command with its stored key.
#[inline(always)]
fn serve<'a>(
    command: &mut Intercepted,
    call: &Call,
    usage: KeyUse,
    sender: impl Fn() -> Sender<'a>,
) -> Result<()> {
    if has_rules(&call.space, call) {
        return judge(command, call, usage, &sender());
    }
    debug_assert!(matches!(
        world::decide(call, command, &Keys::first(usage), sender().setting),
        Ok(Verdict::Pass)
    ));
    if call.route.explicit {
        command.replace(0, call.native_name());
    }
    counters().in_place.update(|count| count + u64::from(!call.in_script()));
    Ok(())
}

#[inline(always)]
fn has_rules(space: &Space, call: &Call) -> bool {
    space.shadow
        || (call.spec.flags.contains(Flags::WRITE) && (call.credential.read_only || space.is_guarded()))
}

#[inline(never)]
fn judge(command: &mut Intercepted, call: &Call, usage: KeyUse, sender: &Sender) -> Result<()> {
    let keys = Keys::first(usage);
    let verdict = world::decide(call, command, &keys, Setting::new(Moment::Next, sender.setting.db));
    if call.space.shadow && sender.session.is_some() {
        spaces::note_shadow_client(call.client);
    }
    pipeline::conclude(command, call, &keys, verdict.as_ref().map_err(Clone::clone)?, sender).map(drop)
}
