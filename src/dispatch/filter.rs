//! The command filter: finds out who has sent a command, and passes it to that sender's adapter.

use super::script::{calls, scope};
use super::{catalogue, connection, handoff, session, stranger};
use crate::host::entry::INTERNAL_ERROR;
use crate::host::{self, Filter, Intercepted, Str, quirks};
use crate::rewrite::Flags;
use crate::spaces::{self, flush};

pub struct CommandFilter;

impl Filter for CommandFilter {
    #[inline(always)]
    fn filter(command: &mut Intercepted) {
        if host::script_is_running() {
            beside_script(command);
        } else if !spaces::wants_settling() || settle(command) {
            from_outside(command);
        }
        if flush::is_pending() {
            flush::before_command(command.name().bytes());
            (1..command.count()).for_each(|index| flush::touch(command.arg(index)));
        }
    }

    fn refuse(command: &mut Intercepted) {
        let session = command.client_id().and_then(session::find);
        handoff::refuse(command, session.as_deref(), &INTERNAL_ERROR);
    }
}

/// Settles the last command. False if that has closed the connection of this one.
#[inline]
fn settle(command: &mut Intercepted) -> bool {
    let client = command.client_id();
    // Another module's call comes in the middle of its command.
    let goes_on = client.is_some_and(|client| session::of(client).is_none()) || spaces::settle(client);
    if !goes_on {
        handoff::reduce_to(command, Str::new(b"ns.closed"));
    }
    goes_on
}

#[inline(always)]
fn from_outside(command: &mut Intercepted) {
    let session = command.client_id().and_then(session::of);
    super::label::before_command(command, session.as_deref());
    match session {
        Some(session) => connection::intercept(command, &session),
        None => stranger::intercept(command),
    }
}

#[derive(PartialEq, Eq)]
enum Source {
    Script,
    Connection,
    /// It will get `BUSY` if it is a connection's.
    Unknown,
}

#[inline(never)]
fn beside_script(command: &mut Intercepted) {
    match (if host::script_is_slow() { source(command) } else { Source::Script }, scope::running()) {
        (Source::Connection, _) => from_outside(command),
        (Source::Script, Some(scope)) => calls::intercept(command, &scope),
        (Source::Script, None) => stranger::intercept(command),
        // On Redis 7.0 that is every command of a slow script, whose plain calls must go on.
        (Source::Unknown, Some(scope))
            if !host::knows_callers() && !catalogue::asks_for_namespace(command) =>
        {
            calls::intercept(command, &scope)
        }
        (Source::Unknown, None)
            if !command.client_id().and_then(session::of).is_some_and(|own| own.is_confined()) =>
        {
            stranger::intercept(command)
        }
        (Source::Unknown, _) => handoff::refuse(command, None, &scope::BUSY),
    }
}

/// Beside a slow script, the server also reads the commands of connections.
fn source(command: &Intercepted) -> Source {
    let catalogue = &catalogue::current().catalogue;
    let request = catalogue.request(catalogue.find(command.name().bytes()), command);
    let has_flag = |flags| request.as_ref().is_ok_and(|request| request.spec.flags.intersects(flags));
    match command.client_id().map(session::of) {
        Some(None) => Source::Script,
        _ if has_flag(Flags::NOSCRIPT) => Source::Connection,
        Some(Some(_)) if has_flag(Flags::ALLOW_BUSY) || !quirks().pools_script_clients => Source::Connection,
        _ => Source::Unknown,
    }
}
