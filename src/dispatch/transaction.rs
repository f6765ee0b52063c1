//! Transactions are let in or refused whole: each command is judged when it is queued, together
//! with those before it, and all again at `EXEC`.

use std::rc::Rc;

use foldhash::HashMap;

use super::confine::Call;
use super::filter::NOT_IN_TRANSACTION;
use super::guard::{self, Write};
use super::session::Session;
use super::space::Space;
use super::{answers, catalogue};
use crate::error::{Error, Result};
use crate::host::{Intercepted, Str};
use crate::rewrite::{Args, Effect, Growth, Keys, Kind, Spec, parse_integer};
use crate::usage::Need;

#[derive(Default)]
pub struct Transaction {
    /// The server has said that the client is in one.
    pub confirmed: bool,
    began_confined: bool,
    login_queued: bool,
    /// Where commands queued from now on will run, after a `SELECT`.
    database: Option<i32>,
    /// By the address of the space.
    claims: HashMap<usize, Claim>,
}

/// What the queued commands need in one namespace.
struct Claim {
    space: Rc<Space>,
    writes: bool,
    need: Need,
    /// The bytes claimed for each key, by its database and name.
    keys: HashMap<(i32, Vec<u8>), u64>,
}

impl Transaction {
    pub fn new(began_confined: bool) -> Self {
        Self { began_confined, ..Self::default() }
    }

    fn claim(&mut self, space: &Rc<Space>) -> &mut Claim {
        let new_claim =
            || Claim { space: space.clone(), writes: false, need: Need::default(), keys: HashMap::default() };
        self.claims.entry(Rc::as_ptr(space).addr()).or_insert_with(new_claim)
    }
}

impl Claim {
    fn add(&mut self, write: &Write, args: &impl Args, spec: &Spec) {
        self.writes = true;
        self.need.grows |= write.need.grows;
        let mut bytes = write.need.bytes;
        for target in write.targets().iter().filter(|_| write.need.grows || write.need.new_keys > 0) {
            let claimed = self.keys.entry((target.db, args.at(target.index).to_vec())).or_insert_with(|| {
                self.need.new_keys += u64::from(target.is_created);
                0
            });
            // Setting a string twice, or two of its bits, takes no more room than the larger of them.
            let added =
                if spec.rule.growth == Growth::Arguments { bytes } else { bytes.saturating_sub(*claimed) };
            *claimed += added;
            self.need.bytes += added;
            bytes = 0;
        }
    }

    fn admit(&self) -> Result<()> {
        self.space.check_open()?;
        if self.writes { guard::admit(&self.space, self.need, self.need.bytes, true) } else { Ok(()) }
    }
}

pub fn begin(session: &Session) {
    // An earlier `MULTI` may have been rejected.
    if !session.in_transaction() {
        session.tickets.borrow_mut().clear();
        session.transaction.replace(Some(Transaction::new(session.login().confined)));
    }
}

pub fn discard(session: &Session) {
    session.transaction.take();
    session.tickets.borrow_mut().clear();
}

pub fn select(session: &Session, number: &[u8]) {
    session.doubt_database();
    if let Some(open) = &mut *session.transaction.borrow_mut() {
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
    if space.account.is_some() {
        open.claim(space);
    }
    true
}

/// Judges a command that the server is about to queue for the relay.
pub fn queue(command: &Intercepted, keys: &Keys, call: &Call, session: &Session) -> Result<()> {
    let Call { spec, space, login, .. } = call;
    match spec.rule.kind {
        Kind::Answer(answer) if answers::needs_all_slots(answer) => return Err(NOT_IN_TRANSACTION),
        Kind::Answer(_) => {}
        // The server checks the relay's name now, and the relay would check X only at `EXEC`.
        _ => login.check_command(spec, catalogue::current().native_name(spec).arg(), command)?,
    }
    space.spend_command()?;
    if !guard::applies(spec, space) {
        return Ok(());
    }
    let selected = session.transaction.borrow().as_ref().and_then(|open| open.database);
    let write = Write::inspect(command, keys, call, selected.unwrap_or_else(|| session.database()), true)?;
    let mut transaction = session.transaction.borrow_mut();
    let claim = transaction.as_mut().expect("the caller has checked").claim(space);
    claim.add(&write, command, spec);
    claim.admit()
}

pub fn exec(command: &mut Intercepted, session: &Session) {
    let Some(open) = session.transaction.take() else { return };
    if open.login_queued {
        session.doubt_login();
    }
    if open.database.is_some() {
        session.doubt_database();
    }
    let newly_confined = session.login().confined != open.began_confined;
    if newly_confined || open.claims.values().any(|claim| claim.admit().is_err()) {
        // The one way to have the server discard a transaction now: an `EXEC` that it rejects.
        command.insert(1, Str::new(b"refused"));
    }
}
