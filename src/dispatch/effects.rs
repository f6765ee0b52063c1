//! Commands that change what the filter knows of a connection, or that it has a say in.

use super::call::Errand;
use super::script::scope;
use super::session::Session;
use super::{catalogue, handoff, listening, transaction};
use crate::channels;
use crate::compat::{redis70, valkey};
use crate::error::{Error, Result};
use crate::host::{Intercepted, Str};
use crate::namespace::Globs;
use crate::rewrite::{Args, Effect, Entry, Kind, Request, Spec, is_word};
use crate::tenants::{self, Verdict};

/// Takes a command without wrappers. `session` is `None` where the caller is unknown.
pub fn note(command: &mut Intercepted, spec: &'static Spec, session: Option<&Session>) -> Result<()> {
    if spec.rule.effect == Some(Effect::Exec) {
        // The server ends the transaction even when it rejects the `EXEC`.
        scope::close_in_place();
        match session {
            Some(session) => {
                session.awaited.clear();
                transaction::exec(command, session)
            }
            None => redis70::note_exec(),
        }
    }
    if !spec.accepts(command.count()) {
        return Ok(());
    }
    listening::note(command, spec, session);
    if spec.rule.effect == Some(Effect::Snapshot) {
        tenants::before_snapshot(spec.name == "shutdown");
    } else if spec.rule.kind == Kind::Refused {
        tenants::expect_change();
    }
    match (spec.rule.effect, session) {
        (Some(Effect::Auth), _) => {
            log_in(command, session, (command.count() <= 3).then(|| command.count() - 1))?
        }
        (Some(Effect::Hello), _) => hello(command, session)?,
        (Some(Effect::ScriptLoad), _) => {
            if let Some(session) = session.filter(|session| session.is_confined()) {
                scope::check_allowed(&session.space(Default::default(), command)?.0)?;
            }
            scope::note_source(command.at(2));
        }
        (Some(Effect::SetUser), _) if command.count() > 3 => {
            if let Some(rule) = tenants::before_edit_by_hand(command.at(2)) {
                command.insert(3, Str::new(rule));
            }
        }
        (Some(Effect::LoadFunctions), Some(session)) => {
            let code = is_word(command.at(1), "load").then(|| command.at(command.count() - 1));
            tenants::check_function_source(session.credential().name.arg(), session.database(), code)?
        }
        (Some(Effect::GetKeys), _) => unwrap_question(command)?,
        (Some(Effect::Echo), None)
            if tenants::is_sync(command.at(1)) || channels::is_envelope(command.at(1)) =>
        {
            // Grows first, which is safe in a script too on every release.
            command.insert(0, Str::new(b"ns.relay"));
            command.replace(1, Str::new(b"sync"));
        }
        _ if valkey::would_move_client(spec, command) => {
            handoff::send(command, session, Errand::KeepDatabase(spec))
        }
        (Some(Effect::Reset), Some(session)) => {
            transaction::discard(session);
            session.awaited.clear();
            session.doubt_login();
            session.doubt_database();
            session.has_run.set(false);
        }
        (Some(Effect::Multi), Some(session)) => transaction::begin(command, spec, session),
        (Some(Effect::Discard), Some(session)) => {
            session.awaited.clear();
            transaction::discard(session)
        }
        (None, Some(session)) if spec.name == "unwatch" && !session.in_transaction() => {
            session.awaited.clear()
        }
        (Some(Effect::Select), Some(session)) => transaction::select(session, command.at(1)),
        (Some(Effect::ConfigSet), Some(session)) => check_config(command, session)?,
        (None, Some(session)) if matches!(spec.rule.kind, Kind::Subscribe | Kind::Unsubscribe) => {
            session.has_subscribed.set(true)
        }
        _ => {}
    }
    Ok(())
}

/// `COMMAND GETKEYS`: the keys of a twin or a wrapped command are those of the native command.
fn unwrap_question(command: &mut Intercepted) -> Result<()> {
    let commands = catalogue::current();
    let asked: Vec<&[u8]> = (2..command.count()).map(|index| command.at(index)).collect();
    let first = asked.first().and_then(|name| commands.catalogue.find(name));
    if first.is_some_and(Entry::asks_for_namespace) {
        let Request { spec, start, .. } = commands.catalogue.request(first, asked.as_slice())?;
        (0..start).for_each(|_| command.remove(2));
        command.replace(2, commands.native_name(spec));
    }
    Ok(())
}

/// The server takes the last `AUTH` option, or in older releases each in turn.
fn hello(command: &mut Intercepted, session: Option<&Session>) -> Result<()> {
    let mut at = 2;
    while at < command.count() {
        let is_auth = is_word(command.at(at), "auth") && at + 2 < command.count();
        if is_auth {
            log_in(command, session, Some(at + 2))?;
        }
        at += if is_auth { 3 } else { 2 };
    }
    Ok(())
}

/// The user's name is the argument before the password, unless that is the command's own.
fn log_in(command: &mut Intercepted, session: Option<&Session>, password_at: Option<usize>) -> Result<()> {
    let Some(password_at) = password_at else { return Ok(()) };
    if let Some(session) = session {
        session.doubt_login();
        transaction::note_login(session);
    }
    let user = (password_at > 1).then(|| command.at(password_at - 1));
    let name = match tenants::on_auth(session.map(|session| session.id), user, command.at(password_at))? {
        Verdict::Untouched => return Ok(()),
        Verdict::As(name) => Str::new(name.as_bytes()),
        // No user can have a space in its name, so the server says WRONGPASS and logs it.
        Verdict::Denied => Str::new(&[user.unwrap_or(b"default"), b" (denied by ns)"].concat()),
    };
    if password_at > 1 {
        command.replace(password_at - 1, name)
    } else {
        command.insert(1, name)
    }
    Ok(())
}

fn check_config(command: &Intercepted, session: &Session) -> Result<()> {
    let credential = session.credential();
    let confines_caller = |at: usize| {
        is_word(command.at(at), "ns.tenant-users")
            && Globs::parse(command.at(at + 1)).matches(credential.name.bytes())
    };
    if (2..command.count() - 1).step_by(2).any(confines_caller) {
        return Err(Error::fixed(
            "ERR that ns.tenant-users would confine you, and you could not undo it; set it as a user that it does not match",
        ));
    }
    Ok(())
}
