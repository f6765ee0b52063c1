//! What the filter does for channels and client-side caching, beside the pipeline.

use std::cell::Cell;
use std::rc::Rc;

use super::call::{Call, Errand, Ticket};
use super::session::Session;
use super::{argv, catalogue, handoff};
use crate::channels;
use crate::channels::tracking::{self, Step};
use crate::compat::redis72;
use crate::error::{Error, Result, error};
use crate::host::{self, Global, Intercepted, Str};
use crate::rewrite::{Answer, Args, Effect, Flags, Keys, Kind, Request, Route, Spec, find_keys, is_word};
use crate::spaces::{self, Space};

/// Takes each command of a connection that has subscribed or tracked, with its wrappers. Returns the
/// outcome, if the command is to go no further.
#[inline(never)]
pub fn begin(command: &mut Intercepted, request: &Result<Request>, session: &Session) -> Option<Result<()>> {
    let (client, in_transaction) = (session.id, session.in_transaction());
    channels::restore_mode(client);
    let step = request.as_ref().map_or(Step::Other, |request| step_of(command, request));
    let tracks = tracking::begin_command(client, step, in_transaction);
    session.listens.set(tracks || in_transaction || channels::subscribed_in(client).is_some());

    let Request { spec, start, .. } = *request.as_ref().ok()?;
    match (spec.rule.effect, spec.rule.kind) {
        _ if !spec.accepts(command.count() - start) => {}
        (Some(Effect::Reset), _) => {
            channels::forget(client);
            tracking::forget(client);
        }
        (_, Kind::Subscribe | Kind::Unsubscribe) => {}
        _ if channels::is_restricted(client) => return in_subscribed_mode(command, spec, start),
        (Some(Effect::Auth | Effect::Hello), _) => {
            channels::doubt_protocol(client);
            channels::doubt_permissions();
        }
        _ if spec.name != "ping" => channels::note_other_command(client),
        _ => {}
    }
    None
}

/// RESP2 allows a subscriber little. The server would say so of the name that a command gets for the relay.
#[cold]
fn in_subscribed_mode(command: &mut Intercepted, spec: &Spec, start: usize) -> Option<Result<()>> {
    let code = match spec.name.as_str() {
        "ping" if !host::has_subscribed_mode() && command.count() - start <= 2 => {
            argv::unwrap(command, start);
            command.replace(0, Str::new(redis72::PONG.as_bytes()));
            return Some(Ok(()));
        }
        "ping" | "quit" => return None,
        "exec" => "EXECABORT Transaction discarded because of:",
        _ => "ERR",
    };
    Some(Err(error!(
        "{code} Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
        spec.name
    )))
}

fn step_of(command: &Intercepted, &Request { spec, start, .. }: &Request) -> Step {
    let has_word = |word| (start + 1..command.count()).any(|index| is_word(command.at(index), word));
    match (spec.rule.effect, spec.rule.kind) {
        (Some(Effect::Exec | Effect::Discard), _) => Step::End,
        (_, Kind::Answer(Answer::Caching)) if has_word("yes") => Step::Caching(true),
        (_, Kind::Answer(Answer::Caching)) if has_word("no") => Step::Caching(false),
        _ if spec.word.as_bytes() == b"client" => Step::Client,
        _ if spec.flags.contains(Flags::BLOCKING | Flags::READONLY) && has_word("block") => Step::Waits,
        _ => Step::Other,
    }
}

/// Refuses a subscriber's command, and returns false for any other. In subscribed mode the server would
/// not run the usual refusal.
#[cold]
pub fn refuse(command: &mut Intercepted, session: &Session, error: &Error) -> bool {
    if channels::subscribed_in(session.id).is_none() || session.in_transaction() {
        return false;
    }
    channels::lift_mode(session.id);
    handoff::reduce_to(command, Str::new(handoff::SUBSCRIBE_CARRIER.as_bytes()));
    let ticket = Ticket { name: command.name().hold(), errand: Errand::Refuse(error.clone()), args: None };
    session.tickets.replace([ticket].into());
    true
}

/// Hands the relay a command that [has a carrier](handoff::has_carrier).
#[inline(never)]
pub fn carry(command: &mut Intercepted, call: Call, session: Option<&Session>) -> Result<()> {
    if call.space.shadow && session.is_some() {
        spaces::note_shadow_client(call.client);
    }
    match (call.spec.rule.kind, session) {
        // A transaction must fail as it is queued.
        (Kind::Publish, Some(session)) if session.in_transaction() => {
            call.check_acl(session.database(), command)?
        }
        (Kind::Publish, _) | (_, None) => {}
        (kind, Some(session)) => {
            session.listens.set(true);
            if matches!(kind, Kind::Subscribe | Kind::Unsubscribe) && !session.in_transaction() {
                channels::lift_mode(session.id);
            }
        }
    }
    handoff::send(command, session, Errand::Run(call));
    Ok(())
}

/// Takes a command with stored keys, of a connection that may track or of its script.
#[inline(never)]
pub fn note_keys(command: &Intercepted, keys: &Keys, call: &Call) {
    if tracking::is_in_use() && call.spec.rule.kind == Kind::Data {
        let keys = keys.keys().map(|(index, _)| command.arg(index));
        tracking::note_keys(call.client, &call.space, call.spec.flags.contains(Flags::READONLY), keys);
    }
}

/// Takes another module's command with stored keys, from anyone.
#[inline(never)]
pub fn note_module_command(command: &Intercepted, spec: &Spec, session: Option<&Session>) {
    if tracking::is_in_use() && spec.flags.contains(Flags::WRITE) && spec.accepts(command.count()) {
        let keys = find_keys(spec, command);
        let written =
            keys.keys().filter(|(_, usage)| usage.is_written()).map(|(index, _)| command.arg(index));
        tracking::expect_change(session.map(|session| session.id), written);
    }
}

/// `PUBLISH` and `SPUBLISH` on a namespace's stored channel, from outside it.
pub const OUTSIDE_CARRIERS: [&str; 2] = ["ns.call-publish-stored", "ns.call-spublish-stored"];

/// The client that has queued a change to the ACL.
static ACL_QUEUED_BY: Global<Cell<Option<u64>>> = Global::new();

/// Takes a command that is to run outside any namespace, or one that is harmless in it.
pub fn note(command: &mut Intercepted, spec: &'static Spec, session: Option<&Session>) {
    let client = session.map(|session| session.id);
    if spec.flags.contains(Flags::MODULE) {
        note_module_command(command, spec, session);
    } else if matches!(spec.name.as_str(), "acl|setuser" | "acl|load") {
        channels::doubt_permissions();
        if session.is_some_and(Session::in_transaction) {
            ACL_QUEUED_BY.get().set(client);
        }
    } else if spec.rule.effect == Some(Effect::Exec)
        && client.is_some()
        && ACL_QUEUED_BY.get().get() == client
    {
        ACL_QUEUED_BY.get().set(None);
        channels::doubt_permissions();
    } else if spec.rule.kind == Kind::Publish
        && host::knows_callers()
        && spec.accepts(command.count())
        && channels::concerns_a_namespace(command.at(1))
    {
        command.replace(0, Str::new(OUTSIDE_CARRIERS[usize::from(spec.name == "spublish")].as_bytes()));
    }
}

/// An ordinary user's plain command about subscriptions or tracking that it has in a namespace goes
/// there, since libraries send these by themselves. Returns whether it is such a one.
pub fn follow(command: &mut Intercepted, spec: &'static Spec, session: &Session) -> Result<bool> {
    let space: Option<Rc<Space>> = match spec.rule.kind {
        Kind::Subscribe if channels::subscribed_in(session.id).is_some() => {
            return Err(channels::ONE_NAMESPACE);
        }
        Kind::Unsubscribe => channels::subscribed_in(session.id),
        Kind::Answer(Answer::Tracking | Answer::Caching | Answer::TrackingInfo) => {
            tracking::tracks_in(session.id)
        }
        _ => None,
    };
    let Some(space) = space.filter(|_| spec.accepts(command.count())) else { return Ok(false) };
    let call = Call { paid: true, ..session.call(spec, catalogue::current(), space, Route::default()) };
    carry(command, call, Some(session)).map(|()| true)
}
