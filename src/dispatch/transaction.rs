//! Transactions are let in or refused whole: each command is judged when it is queued, together
//! with those before it, and all again at `EXEC`.

use std::rc::Rc;

use foldhash::HashMap;

use super::confine::Call;
use super::filter::NOT_IN_TRANSACTION;
use super::guard::{self, Claim, Write};
use super::session::Session;
use super::{answers, catalogue};
use crate::error::{Error, Result};
use crate::host::{Intercepted, Str};
use crate::rewrite::{Effect, Growth, Keys, Kind, Spec, parse_integer};
use crate::spaces::Space;

#[derive(Default)]
pub struct Transaction {
    /// The server is known to have accepted the `MULTI`.
    pub confirmed: bool,
    began_confined: bool,
    login_queued: bool,
    select_queued: bool,
    /// Where commands queued from now on will run, after a `SELECT`.
    database: Option<i32>,
    /// Nearly every transaction stays in one namespace.
    first_claim: Option<Claim>,
    /// By the address of the space.
    more_claims: HashMap<usize, Claim>,
}

impl Transaction {
    pub fn new(began_confined: bool) -> Self {
        Self { began_confined, ..Self::default() }
    }

    fn claim(&mut self, space: &Rc<Space>) -> &mut Claim {
        let new_claim = || Claim::new(space.clone());
        let first = self.first_claim.get_or_insert_with(new_claim);
        if Rc::ptr_eq(&first.space, space) {
            first
        } else {
            self.more_claims.entry(Rc::as_ptr(space).addr()).or_insert_with(new_claim)
        }
    }

    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.first_claim.iter().chain(self.more_claims.values())
    }
}

pub fn begin(session: &Session) {
    // An earlier `MULTI` may have been rejected.
    if !session.in_transaction() {
        let login = session.login();
        // The registry's ACL allows it, so only a subscription could stand in its way.
        let confirmed = login.has_registry_acl() && !session.has_subscribed.get();
        session.tickets.borrow_mut().clear();
        session.transaction.replace(Some(Transaction { confirmed, ..Transaction::new(login.confined) }));
    }
}

pub fn discard(session: &Session) {
    session.transaction.take();
    session.tickets.borrow_mut().clear();
}

pub fn select(session: &Session, number: &[u8]) {
    session.doubt_database();
    if let Some(open) = &mut *session.transaction.borrow_mut() {
        open.select_queued = true;
        open.database = parse_integer(number).and_then(|number| number.try_into().ok());
    }
}

pub fn note_login(session: &Session) {
    if session.in_transaction() {
        session.transaction.borrow_mut().iter_mut().for_each(|open| open.login_queued = true);
    }
}

#[inline]
pub fn awaits_login(session: &Session) -> bool {
    session.transaction.borrow().as_ref().is_some_and(|open| open.login_queued)
}

/// A command queued after a login would be rewritten for one user and run as another.
#[inline]
pub fn check_no_login_queued(session: &Session, spec: &Spec) -> Result<()> {
    if awaits_login(session)
        && !matches!(spec.rule.effect, Some(Effect::Exec | Effect::Discard | Effect::Reset))
    {
        return Err(Error::fixed("ERR no command may follow a login in a transaction; log in before MULTI"));
    }
    Ok(())
}

/// Notes that the client's next commands are for this namespace. False if they are sure not to be queued.
#[inline]
pub fn enter(session: &Session, space: &Rc<Space>) -> bool {
    let Some(open) = &mut *session.transaction.borrow_mut() else { return false };
    if space.account().is_some() {
        open.claim(space);
    }
    true
}

/// Judges a command that the server is about to queue. Takes whether its plan is to run in place,
/// and returns whether it still can.
pub fn queue(
    command: &Intercepted,
    keys: &Keys,
    in_place: bool,
    call: &Call,
    session: &Session,
) -> Result<bool> {
    let Call { spec, space, login, .. } = call;
    let (select_queued, selected) = session
        .transaction
        .borrow()
        .as_ref()
        .map_or((false, None), |open| (open.select_queued, open.database));
    // A TTL must be there for the next command to see. A `SELECT` may fail, which would leave a write
    // booked to the wrong database. And a relayed command may measure the booked keys before they are written.
    let in_place = in_place
        && space.ttl_policy().is_none()
        && spec.rule.growth != Growth::Opaque
        && !select_queued
        && session.tickets.borrow().is_empty();
    match spec.rule.kind {
        Kind::Answer(answer) if answers::needs_all_slots(answer) => return Err(NOT_IN_TRANSACTION),
        Kind::Answer(_) => {}
        _ if in_place => {}
        // The server checks the relay's name now, and the relay would check X only at `EXEC`.
        _ => login.check_command(spec, catalogue::current().native_name(spec).arg(), command)?,
    }
    space.spend_command()?;
    if guard::applies(spec, space) {
        let write =
            Write::inspect(command, keys, call, selected.unwrap_or_else(|| session.database()), true)?;
        let mut transaction = session.transaction.borrow_mut();
        let claim = transaction.as_mut().expect("the caller has checked").claim(space);
        claim.add(&write, command, in_place);
        claim.admit()?;
    }
    Ok(in_place)
}

pub fn exec(command: &mut Intercepted, session: &Session) {
    let Some(open) = session.transaction.take() else { return };
    if open.login_queued {
        session.doubt_login();
    }
    if open.select_queued {
        session.doubt_database();
    }
    let newly_confined = session.login().confined != open.began_confined;
    if newly_confined || open.claims().any(|claim| claim.admit().is_err()) {
        // The one way to have the server discard a transaction now: an `EXEC` that it rejects.
        command.insert(1, Str::new(b"refused"));
    } else {
        open.claims().for_each(Claim::charge);
    }
}
