//! An ordinary user's plain command: it runs as it is, unless it would store data that a tenant would
//! then see, and lose. What it stores under the shadow prefix is marked as no test data.

use super::room::look;
use super::session::Session;
use crate::error::{Result, error, quoted};
use crate::host::{self, Ctx, Intercepted, State};
use crate::rewrite::{Args, Flags, Growth, KeyUse, Kind, Spec, demand, find_keys};
use crate::spaces::{self, flush, foreign};
use crate::{keyspace, settings};

/// `session` is `None` where the caller is unknown.
#[inline(always)]
pub fn check_keys(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> Result<()> {
    let is_nobody_s =
        || spec.routine_key(command.count()).is_some() && !spaces::may_be_claimed(command.at(1));
    if spec.flags.contains(Flags::WRITE) && !is_nobody_s() {
        check_write(command, spec, session)
    } else {
        Ok(())
    }
}

#[inline(never)]
fn check_write(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> Result<()> {
    if spec.rule.kind != Kind::Data || !spec.accepts(command.count()) {
        return Ok(());
    }
    let layout = settings::layout();
    let keys = find_keys(spec, command);
    if let Some(session) = session.filter(|_| spec.rule.wait.is_some()) {
        session.awaited.block(keys.keys().map(|(index, _)| command.arg(index)));
    }
    for (index, usage) in keys.keys() {
        let key = command.at(index);
        if layout.shadow().strip(key).is_some() {
            note_foreign(command, spec, (index, usage), session);
        }
        if flush::is_pending() && host::is_paused() {
            flush::spare(command.arg(index));
        }
        if let Some(session) = session.filter(|session| session.transaction.borrow().is_some())
            && spaces::owners(key).next().is_some()
        {
            session.awaited.queue(command.arg(index));
        }
        if !spec.stores(usage) {
            continue;
        }
        let tenant = layout.name_in(key).and_then(|name| spaces::find(name, false));
        if let Some(space) = tenant.filter(|space| space.is_registered() && !space.limits().shared)
            && space.prefix.strip(key).is_some()
            && is_a_client_s_data(command, spec, session)
        {
            let tenant = String::from_utf8_lossy(space.tenant.as_deref().unwrap_or_default());
            return Err(error!(
                "NOPERM {} belongs to tenant '{tenant}'; send NS.AS {tenant} <command>, or set SHARED yes for it",
                quoted(command.at(index))
            ));
        }
    }
    Ok(())
}

#[cold]
fn note_foreign(
    command: &Intercepted,
    spec: &Spec,
    (index, usage): (usize, KeyUse),
    session: Option<&Session>,
) {
    let (key, db) = (command.arg(index), session.map(Session::database));
    // Test data always has a TTL, so one without is foreign, and must stay so if this gives it one.
    let is_lasting = || {
        let lasts_in = |db| look(db, key).is_some_and(|state| state.deadline.is_none());
        db.map_or_else(|| keyspace::databases().into_iter().any(|(db, _)| lasts_in(db)), lasts_in)
    };
    let brings_data = spec.stores(usage) || matches!(spec.name.as_str(), "restore" | "move");
    let is_allowed = || {
        let check = |(session, db): (&Session, i32)| {
            !host::must_log_in(session.id)
                && session.credential().check_command(db, spec, command.arg(0), command).is_ok()
        };
        session.zip(db).is_none_or(check)
    };
    let queued_in = session.filter(|session| session.in_transaction());
    if (brings_data || (!spec.rule.removes && is_lasting()))
        && (queued_in.is_some() || foreign::is_unnoted(key.bytes()))
        && is_a_client_s_data(command, spec, session)
        && is_allowed()
    {
        foreign::note_write(key.bytes());
        // The shadow may make that key before `EXEC`.
        if let Some(session) = queued_in {
            session.transaction.borrow_mut().iter_mut().for_each(|open| open.foreign.push(key.hold()));
        }
    }
}

#[cold]
fn is_a_client_s_data(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> bool {
    let only_reads = spec.rule.growth == Growth::BitField && demand(spec, command).extent == 0;
    // Not another module's, nor the primary's, a slot migration's or the AOF's.
    let is_client = match session {
        Some(session) => !host::is_from_a_server(session.id),
        None => {
            (host::script_is_running() || !host::knows_callers())
                && !Ctx::background().state().intersects(State::REPLICA | State::LOADING)
        }
    };
    is_client && !only_reads
}
