//! The command filter: finds out who is calling, and sends each command on its way.

use std::cell::Cell;
use std::rc::Rc;

use super::catalogue::{self, Commands};
use super::confine::{self, Call, Origin};
use super::session::{self, Session};
use super::shortcut::{self, Home};
use super::space::Space;
use super::{effects, guard, refusal, script, transaction, unresolved};
use crate::error::{Error, Result};
use crate::host::entry::INTERNAL_ERROR;
use crate::host::{self, Ctx, Filter, Global, Intercepted, KeyAccess, State, Str};
use crate::rewrite::{Args, Effect, Entry, Flags, Kind, Plan, Request, Route, Way};

pub const NOT_IN_TRANSACTION: Error =
    Error::fixed("ERR this command is not allowed in a transaction or a script; send it alone");

static SCRIPT_EXPECTED: Global<Cell<bool>> = Global::new();

pub struct CommandFilter;

impl Filter for CommandFilter {
    #[inline]
    fn filter(command: &mut Intercepted) {
        let commands = catalogue::current();
        let entry = commands.catalogue.find(command.at(0));
        if script::is_running() && script::intercept(command, commands, entry) {
            return;
        }
        let Some(client) = command.client_id() else {
            return if !entry.is_some_and(|entry| entry.inert) {
                unresolved::intercept(command, commands, entry)
            };
        };
        match entry.map_or(Ok(false), |entry| shortcut::take(command, commands, entry, client)) {
            Ok(true) => {}
            Ok(false) => from_client(command, commands, entry, client),
            Err(error) => refusal::refuse(command, session::find(client).as_deref(), &error),
        }
    }

    fn refuse(command: &mut Intercepted) {
        let session = command.client_id().and_then(session::find);
        refusal::refuse(command, session.as_deref(), &INTERNAL_ERROR);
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
    let after_untouched = shortcut::forget();
    match session {
        _ if untouched => shortcut::remember(client, false, None),
        None => {
            expect_script();
            unresolved::intercept(command, commands, entry);
        }
        Some(session)
            if host::is_valkey() && may_be_a_script_s(command, commands, entry, after_untouched) =>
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
        }
    }
}

/// Notes that an ordinary user's script may be running when the next command comes.
pub fn expect_script() {
    SCRIPT_EXPECTED.get().set(true);
}

/// Valkey's scripts call from pooled fake clients, on which other modules leave the ids of
/// connections. Asking the server takes time, so it is asked only after a command that could have
/// started a script.
#[inline]
fn may_be_a_script_s(
    command: &Intercepted,
    commands: &Commands,
    entry: Option<Entry>,
    after_untouched: bool,
) -> bool {
    let expected = SCRIPT_EXPECTED.get();
    if !(expected.get() || after_untouched) {
        return false;
    }
    expected.set(Ctx::background().state().contains(State::IN_SCRIPT));
    let runs_beside_scripts =
        |request: Request| request.spec.flags.intersects(Flags::NOSCRIPT | Flags::ALLOW_BUSY);
    expected.get() && !commands.catalogue.request(entry, command).is_ok_and(runs_beside_scripts)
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
    let Request { spec, start, route: Route { tenant_at, shadow, explicit } } = request?;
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
    let plan = confine::rewrite(command, spec, &space, &login)?;

    let call = Call { spec, space, login, origin: Origin::Client };
    if let Some(origin) = admit(command, &plan, &call, session, tenant_at.is_some())? {
        confine::finish_by_relay(command, commands, Call { origin, ..call }, session);
        return Ok(());
    }
    confine::finish_in_place(command, commands, spec, explicit);
    if spec.rule.kind != Kind::Data {
        return effects::note(command, spec, Some(session));
    }
    if start == 0 && !session.in_transaction() {
        shortcut::remember(session.id, call.login.confined, Some(Home { call, session: session.clone() }));
    }
    Ok(())
}

/// A plain command that is not inert.
fn from_ordinary_user(
    command: &mut Intercepted,
    request: Result<Request<'static>>,
    session: &Session,
) -> Result<()> {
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

/// Enforces the limits as far as the filter can. If the command needs the relay, returns what has been checked.
#[inline(always)]
fn admit(
    command: &mut Intercepted,
    plan: &Plan,
    call: &Call,
    session: &Session,
    for_another: bool,
) -> Result<Option<Origin>> {
    if !confine::uses_data(call.spec, command.count()) {
        return Ok(None);
    }
    // The filter runs before the server has checked the caller, and the relay after.
    if for_another && !may_spend(call, session) {
        return Ok(Some(Origin::Client));
    }
    if session.in_transaction() {
        return Ok(
            (transaction::queue(command, plan, call, session)? == Way::Relay).then_some(Origin::Transaction)
        );
    }
    if plan.way == Way::Relay || guard::reads_through(command, &plan.keys, &call.space) {
        return Ok(Some(Origin::Client));
    }
    confine::admit_in_place(command, &plan.keys, call, session)
}

/// Whether a caller of `NS.AS` is known to be one that may use up the tenant's limits.
#[inline]
fn may_spend(call: &Call, session: &Session) -> bool {
    let has_limits = |space: &Space| {
        space
            .account
            .as_ref()
            .is_some_and(|account| account.limits().maxrate > 0 || account.limits().bind_writes())
    };
    if !has_limits(&call.space) {
        return true;
    }
    let any_key = Str::new(call.space.prefix.bytes());
    (session.has_run.get() || call.login.name.bytes() != b"default" || session.in_transaction())
        && call.login.may(|user| {
            [KeyAccess::Write, KeyAccess::Read]
                .into_iter()
                .any(|access| user.may_access(any_key.arg(), access))
        })
}
