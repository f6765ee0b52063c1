//! The adapter for connections: identifies a command's namespace from the credential and the wrappers.

use super::call::NOT_IN_TRANSACTION;
use super::catalogue::{self, Commands};
use super::pipeline::{self, Sender};
use super::script::scope;
use super::session::Session;
use super::world::Setting;
use super::{argv, effects, handoff, listening, lookahead, metering, ordinary, routine, transaction};
use crate::error::Result;
use crate::host::{self, Intercepted};
use crate::policy::Moment;
use crate::rewrite::{Args, Entry, Flags, Kind, Request, Route};
use crate::usage::cpu;

#[inline(always)]
pub fn intercept(command: &mut Intercepted, session: &Session) {
    if session
        .put_off
        .borrow()
        .as_ref()
        .is_some_and(|name| name.arg().identity() == command.name().identity())
    {
        return;
    }
    let commands = catalogue::current();
    match commands.catalogue.find(command.name().bytes()) {
        Some(entry)
            if entry.inert && !session.is_confined() && !session.awaits_login() && !session.listens.get() =>
        {
            cpu::charge(session.id, None);
            if let Err(error) = ordinary::check_keys(command, entry.spec, Some(session)) {
                handoff::refuse(command, Some(session), &error);
            }
        }
        Some(entry @ Entry { spec, explicit, .. })
            if spec.is_routine && (explicit || session.is_confined()) =>
        {
            unwrapped(command, commands, entry, session)
        }
        entry => change(command, commands, entry, session),
    }
}

/// A data command for the caller's own namespace.
#[inline(never)]
fn unwrapped(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Entry<'static>,
    session: &Session,
) {
    let request =
        Request { spec: entry.spec, start: 0, route: Route { explicit: entry.explicit, ..Route::default() } };
    if !routine::from_connection(command, commands, request, session) {
        change(command, commands, Some(entry), session);
    }
}

/// A command that the filter may change, and so must not see twice.
#[inline(never)]
fn change(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
    session: &Session,
) {
    let request = commands.catalogue.request(entry, command);
    if let Ok(wrapped) = request.as_ref()
        && wrapped.start > 0
        && routine::from_connection(command, commands, *wrapped, session)
    {
        return;
    }
    the_long_way(command, commands, entry, request, session);
}

#[inline(never)]
fn the_long_way(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
    request: Result<Request<'static>>,
    session: &Session,
) {
    let is_yielding = host::is_yielding();
    let outcome = if session.listens.get()
        && let Some(outcome) = listening::begin(command, &request, session)
    {
        metering::charge_sender(command, session);
        outcome
    } else if session.is_confined() || entry.is_some_and(Entry::asks_for_namespace) {
        request
            .inspect_err(|_| metering::charge_sender(command, session))
            .and_then(|request| in_namespace(command, commands, request, session, is_yielding))
    } else {
        cpu::charge(session.id, None);
        from_ordinary_user(command, request, session)
    };
    if let Err(error) = outcome
        && !listening::refuse(command, session, &error)
    {
        handoff::refuse(command, Some(session), &error);
    }
    if is_yielding {
        session.put_off.replace(Some(command.name().hold()));
    }
}

#[inline(always)]
fn in_namespace(
    command: &mut Intercepted,
    commands: &'static Commands,
    Request { spec, start, route }: Request<'static>,
    session: &Session,
    is_yielding: bool,
) -> Result<()> {
    transaction::check_no_login_queued(session, spec)?;
    // A client must be able to end a transaction, or log in anew, whatever became of its tenant.
    if spec.rule.kind == Kind::Harmless
        && !spec.rule.is_costly
        && (start == 0 || transaction::is_ended_by(spec))
    {
        metering::charge_sender(command, session);
        argv::unwrap(command, start);
        return effects::note(command, spec, Some(session));
    }
    let (space, proven) =
        session.space(route, command).inspect_err(|_| metering::charge_sender(command, session))?;
    cpu::charge(session.id, proven.then_some(&space.cpu));
    space.check_open()?;
    argv::unwrap(command, start);
    lookahead::prefetch(command, spec, &space, &commands.catalogue);

    let mut setting = Setting::new(Moment::Next, Some(session.database()));
    if !proven {
        setting.moment = Moment::Unproven;
    } else if session.in_transaction() {
        transaction::enter(session, &space, &mut setting);
    } else if is_yielding || ((space.is_guarded() || spec.rule.kind == Kind::Script) && host::is_paused()) {
        setting.moment = Moment::Later;
    }
    let call = session.call(spec, commands, space, route);
    let sender = Sender { setting, session: Some(session), watch: &session.watch, unchecked: false };
    if pipeline::serve(command, call, &sender)? && !matches!(spec.rule.kind, Kind::Data | Kind::Script) {
        effects::note(command, spec, Some(session))?;
    }
    Ok(())
}

/// A plain command that is not inert.
#[inline(never)]
fn from_ordinary_user(
    command: &mut Intercepted,
    request: Result<Request<'static>>,
    session: &Session,
) -> Result<()> {
    scope::close_in_place();
    match request {
        Ok(Request { spec, .. }) => {
            transaction::check_no_login_queued(session, spec)?;
            if spec.rule.kind == Kind::Admin && session.in_transaction() {
                return Err(NOT_IN_TRANSACTION);
            }
            if spec.flags.contains(Flags::MODULE) {
                session.doubt_login();
            }
            if session.listens.get() && listening::follow(command, spec, session)? {
                return Ok(());
            }
            ordinary::check_keys(command, spec, Some(session))?;
            effects::note(command, spec, Some(session))
        }
        // The server may take it for a command that we would have had to notice.
        Err(unknown) if command.at(0).contains(&0) => Err(unknown),
        // It may be a renamed `AUTH`.
        Err(_) => {
            session.doubt_login();
            Ok(())
        }
    }
}
