//! Commands that change what the filter knows of a connection, or that it has a say in.

use super::session::Session;
use super::{catalogue, cross_database, script, transaction, unresolved};
use crate::error::{Error, Result};
use crate::host::{Intercepted, Str};
use crate::namespace::Globs;
use crate::rewrite::{Args, Effect, Kind, Spec, is_word};
use crate::tenants::{self, Verdict};

/// Takes a command without wrappers. `session` is `None` where the caller is unknown.
pub fn note(command: &mut Intercepted, spec: &'static Spec, session: Option<&Session>) -> Result<()> {
    if spec.rule.effect == Some(Effect::Exec) {
        // The server ends the transaction even when it rejects the `EXEC`.
        super::filter::expect_script();
        match session {
            Some(session) => transaction::exec(command, session),
            None => unresolved::begin_transaction(),
        }
    }
    if !spec.accepts(command.count()) {
        return Ok(());
    }
    match (spec.rule.effect, session) {
        (Some(Effect::Auth), _) => {
            log_in(command, session, (command.count() <= 3).then(|| command.count() - 1))?
        }
        (Some(Effect::Hello), _) => hello(command, session)?,
        (Some(Effect::ScriptLoad), _) => script::learn(command.at(2)),
        (Some(Effect::SetUser), _) if command.count() > 3 => {
            if let Some(rule) = tenants::before_edit_by_hand(command.at(2)) {
                command.insert(3, Str::new(rule));
            }
        }
        (Some(Effect::GetKeys), _) => unwrap_question(command)?,
        (Some(Effect::Echo), None) if tenants::is_sync(command.at(1)) => {
            // Grows first, which is safe in a script too (see `pending`).
            command.insert(0, Str::new(b"ns.relay"));
            command.replace(1, Str::new(b"sync"));
        }
        _ if cross_database::needs_pin(spec, command) => cross_database::intercept(command, spec),
        (Some(Effect::Reset), Some(session)) => {
            transaction::discard(session);
            session.doubt_login();
            session.doubt_database();
            session.has_run.set(false);
            session.patterns.take();
        }
        (Some(Effect::Multi), Some(session)) => transaction::begin(session),
        (Some(Effect::Discard), Some(session)) => transaction::discard(session),
        (Some(Effect::Select), Some(session)) => transaction::select(session, command.at(1)),
        (Some(Effect::ConfigSet), Some(session)) => check_config(command, session)?,
        (None, Some(session)) if matches!(spec.rule.kind, Kind::Subscribe | Kind::Unsubscribe) => {
            session.has_subscribed.set(true);
            note_patterns(command, spec, session)
        }
        _ => {}
    }
    Ok(())
}

/// `COMMAND GETKEYS`: the keys of a wrapped command are those of the command itself.
fn unwrap_question(command: &mut Intercepted) -> Result<()> {
    let catalogue = &catalogue::current().catalogue;
    let asked: Vec<&[u8]> = (2..command.count()).map(|index| command.at(index)).collect();
    let first = asked.first().and_then(|name| catalogue.find(name));
    if first.is_some_and(|entry| matches!(entry.spec.rule.kind, Kind::As | Kind::Shadow)) {
        let start = catalogue.request(first, asked.as_slice())?.start;
        (0..start).for_each(|_| command.remove(2));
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
    let login = session.login();
    let confines_caller = |at: usize| {
        is_word(command.at(at), "ns.tenant-users")
            && Globs::parse(command.at(at + 1)).matches(login.name.bytes())
    };
    if (2..command.count() - 1).step_by(2).any(confines_caller) {
        return Err(Error::fixed(
            "ERR that ns.tenant-users would confine you, and you could not undo it; set it as a user that it does not match",
        ));
    }
    Ok(())
}

fn note_patterns(command: &Intercepted, spec: &Spec, session: &Session) {
    let named = (1..command.count()).map(|index| command.at(index));
    match spec.name.as_str() {
        "psubscribe" => {
            let login = session.login();
            named.clone().for_each(|pattern| tenants::grant_pattern(login.name.bytes(), pattern));
            if login.check_command(spec, command.arg(0), command).is_ok() {
                session.patterns.borrow_mut().extend(named.map(<[u8]>::to_vec));
            }
        }
        "punsubscribe" if command.count() == 1 => drop(session.patterns.take()),
        "punsubscribe" => named.for_each(|pattern| _ = session.patterns.borrow_mut().remove(pattern)),
        _ => {}
    }
}
