//! The command filter: finds out who is calling, and sends each command on its way.

use std::cell::Cell;
use std::rc::Rc;

use super::catalogue::{self, Commands};
use super::confine::{self, Call, Origin};
use super::connection::Visit;
use super::session::{self, Session};
use super::{effects, refusal, script, shortcut, transaction, unresolved};
use crate::error::{Error, Result};
use crate::host::entry::INTERNAL_ERROR;
use crate::host::{self, Ctx, Filter, Global, Intercepted, State};
use crate::rewrite::{Args, Effect, Entry, Flags, Kind, Request, Route};

pub const NOT_IN_TRANSACTION: Error =
    Error::fixed("ERR this command is not allowed in a transaction or a script; send it alone");

static SCRIPT_EXPECTED: Global<Cell<bool>> = Global::new();

pub struct CommandFilter;

impl Filter for CommandFilter {
    #[inline(always)]
    fn filter(command: &mut Intercepted) {
        if script::has_scope() {
            beside_script(command);
        } else if !shortcut::take(command) {
            from_anyone(command);
        }
    }

    fn refuse(command: &mut Intercepted) {
        let session = command.client_id().and_then(session::find);
        refusal::refuse(command, session.as_deref(), &INTERNAL_ERROR);
    }
}

#[inline(never)]
fn beside_script(command: &mut Intercepted) {
    if !script::intercept(command) && (script::has_scope() || !shortcut::take(command)) {
        from_anyone(command);
    }
}

#[inline(never)]
fn from_anyone(command: &mut Intercepted) {
    let commands = catalogue::current();
    let entry = commands.catalogue.find(command.name().bytes());
    match command.client_id() {
        Some(client) => from_client(command, commands, entry, client),
        None if entry.is_some_and(|entry| entry.inert) => {}
        None => unresolved::intercept(command, commands, entry),
    }
}

#[inline(never)]
fn from_client(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
    client: u64,
) {
    let session = session::of(client);
    let is_free = |session: &Rc<Session>| !session.login().confined && !transaction::awaits_login(session);
    let untouched = entry.is_some_and(|entry| entry.inert) && session.as_ref().is_none_or(is_free);
    shortcut::forget(client);
    match session {
        _ if untouched => shortcut::remember(commands, client, false, None),
        Some(session) if session.has_filtered(command) => {}
        None => {
            expect_script();
            unresolved::intercept(command, commands, entry);
        }
        Some(session)
            if host::quirks().pools_script_clients && may_be_a_script_s(command, commands, entry) =>
        {
            // The server will say BUSY to a connection. If it is the script's, this fails closed.
            if session.login().confined {
                refusal::refuse(command, None, &script::BUSY)
            } else {
                unresolved::intercept(command, commands, entry)
            }
        }
        Some(session) => {
            if let Err(error) = route(command, commands, entry, &session) {
                refusal::refuse(command, Some(&session), &error);
            }
            session.note_filtered(command, commands);
        }
    }
}

/// Notes a command that may start a script outside any namespace.
pub fn expect_script() {
    script::note_pause();
    if host::quirks().pools_script_clients {
        SCRIPT_EXPECTED.get().set(true);
        shortcut::forget_all();
    }
}

/// Valkey's scripts call from pooled fake clients, on which other modules leave the ids of
/// connections. Asking the server takes time, so it is asked only after a command that could have
/// started a script.
#[inline]
fn may_be_a_script_s(command: &Intercepted, commands: &Commands, entry: Option<Entry>) -> bool {
    let expected = SCRIPT_EXPECTED.get();
    if !expected.get() {
        return false;
    }
    let in_script = Ctx::background().state().contains(State::IN_SCRIPT);
    expected.set(in_script || script::may_be_put_off());
    let runs_beside_scripts =
        |request: Request| request.spec.flags.intersects(Flags::NOSCRIPT | Flags::ALLOW_BUSY);
    in_script && !commands.catalogue.request(entry, command).is_ok_and(runs_beside_scripts)
}

#[inline]
fn route(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
    session: &Rc<Session>,
) -> Result<()> {
    let login = session.login();
    let is_ours = entry.is_some_and(Entry::asks_for_namespace);
    let request = commands.catalogue.request(entry, command);
    if !is_ours && !login.confined {
        return from_ordinary_user(command, request, session);
    }
    let Request { spec, start, route } = request?;
    let Route { tenant_at, shadow, explicit } = route;
    transaction::check_no_login_queued(session, spec)?;
    // A client must be able to end a transaction, or log in anew, whatever became of its tenant.
    let ends_transaction = matches!(spec.rule.effect, Some(Effect::Exec | Effect::Discard | Effect::Reset));
    if spec.rule.kind == Kind::Harmless && (start == 0 || ends_transaction) {
        confine::unwrap(command, start);
        confine::run_in_place(command, commands, spec, explicit);
        return effects::note(command, spec, Some(session));
    }
    let space = login.space(tenant_at.map(|at| command.arg(at)), shadow, explicit)?;
    space.check_open()?;
    confine::unwrap(command, start);
    let confined = login.confined;
    let mut visit = Visit::new(Call { spec, space, login, origin: Origin::Client }, session.clone(), route);
    let relayed = visit.serve(command, commands, spec, explicit);
    if spec.is_routine && visit.may_spend && !SCRIPT_EXPECTED.get().get() {
        shortcut::remember(commands, session.id, confined, Some(visit));
    }
    if relayed? || spec.rule.kind == Kind::Data {
        Ok(())
    } else {
        effects::note(command, spec, Some(session))
    }
}

/// A plain command that is not inert.
fn from_ordinary_user(
    command: &mut Intercepted,
    request: Result<Request<'static>>,
    session: &Session,
) -> Result<()> {
    expect_script();
    match request {
        Ok(Request { spec, .. }) => {
            transaction::check_no_login_queued(session, spec)?;
            if spec.rule.kind == Kind::Admin && session.in_transaction() {
                return Err(NOT_IN_TRANSACTION);
            }
            if spec.flags.contains(Flags::MODULE) {
                session.doubt_login();
            }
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
