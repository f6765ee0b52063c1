//! The adapter for transactions. They are let in or refused whole: each command is judged when it is
//! queued, together with those before it, and all again at `EXEC`.

use std::rc::Rc;

use super::session::{Session, Transaction};
use super::world::Setting;
use super::{argv, room};
use crate::error::{Error, Result};
use crate::host::{self, Intercepted, Str};
use crate::policy::Moment;
use crate::rewrite::{Effect, Spec};
use crate::spaces::{Space, foreign};

pub fn begin(command: &Intercepted, spec: &Spec, session: &Session) {
    // An earlier `MULTI` may have been rejected.
    if !session.in_transaction() {
        let credential = session.credential();
        // Only the ACL and a subscription could stand in its way. To ask the server later takes a system call.
        let is_allowed = || {
            session.uses_namespaces()
                && !host::must_log_in(session.id)
                && credential.check_command(session.database(), spec, command.name(), command).is_ok()
        };
        let confirmed = !session.has_subscribed.get() && (credential.has_registry_acl() || is_allowed());
        discard(session);
        session.transaction.replace(Some(Transaction {
            confirmed,
            began_confined: credential.confined,
            ..Transaction::default()
        }));
    }
}

pub fn discard(session: &Session) {
    room::release(session.id);
    session.transaction.take();
    session.tickets.take();
}

pub fn select(session: &Session, number: &[u8]) {
    session.doubt_database();
    if session.in_transaction() {
        let database = argv::database(number);
        session.transaction.borrow_mut().iter_mut().for_each(|open| {
            (open.select_queued, open.database) = (true, database.or(open.database));
        });
    }
}

pub fn note_login(session: &Session) {
    if session.in_transaction() {
        session.transaction.borrow_mut().iter_mut().for_each(|open| open.login_queued = true);
    }
}

#[inline]
pub fn is_ended_by(spec: &Spec) -> bool {
    matches!(spec.rule.effect, Some(Effect::Exec | Effect::Discard | Effect::Reset))
}

/// A command queued after a login would be rewritten for one user and run as another.
#[inline(always)]
pub fn check_no_login_queued(session: &Session, spec: &Spec) -> Result<()> {
    if session.awaits_login() && !is_ended_by(spec) {
        return Err(Error::fixed("ERR no command may follow a login in a transaction; log in before MULTI"));
    }
    Ok(())
}

/// Notes that a command is about to be queued in this namespace.
#[inline(never)]
pub fn enter(session: &Session, space: &Rc<Space>, setting: &mut Setting) {
    let Some(open) = &mut *session.transaction.borrow_mut() else { return };
    open.claims.enter(space);
    open.payer = Some(space.clone());
    setting.moment = Moment::Queued;
    // A `SELECT` may fail, which would leave a write booked to the wrong database. And a relayed command
    // may measure the booked keys before they are written.
    setting.holds_writes_back = open.select_queued || !session.tickets.borrow().is_empty();
}

pub fn exec(command: &mut Intercepted, session: &Session) {
    let Some(open) = session.transaction.take() else { return };
    if let Some(payer) = &open.payer {
        crate::usage::cpu::charge(session.id, Some(&payer.cpu));
    }
    open.foreign.iter().for_each(|key| foreign::note_write(key.bytes()));
    if open.login_queued {
        session.doubt_login();
    }
    if open.select_queued {
        session.doubt_database();
    }
    // A script among its relayed commands may add keys that were not claimed.
    let reserve = host::is_paused() || host::is_yielding() || !session.tickets.borrow().is_empty();
    if session.is_confined() != open.began_confined || !open.claims.commit(session.id, reserve) {
        // The one way to have the server discard a transaction now: an `EXEC` that it rejects.
        command.insert(1, Str::new(b"refused"));
    }
}
