//! A command that has been identified: who sent it, and where it goes.

use std::cell::Cell;
use std::rc::Rc;

use super::argv::Argv;
use super::catalogue::Commands;
use super::credential::Credential;
use crate::error::{Error, Result};
use crate::host::Str;
use crate::rewrite::{Route, Spec};
use crate::spaces::{Space, SpaceId};

pub const NOT_IN_TRANSACTION: Error =
    Error::fixed("ERR this command is not allowed in a transaction or a script; send it alone");

#[derive(Clone)]
pub struct Call {
    pub spec: &'static Spec,
    /// The catalogue that `spec` is from, which may not be the current one by the time that it runs.
    pub commands: &'static Commands,
    pub space: Rc<Space>,
    pub credential: Rc<Credential>,
    /// The connection that it, or its script, came from.
    pub client: u64,
    pub route: Route,
    pub origin: Origin,
    /// It has been counted against the rate, or its script has.
    pub paid: bool,
}

#[derive(Clone)]
pub enum Origin {
    Client,
    /// It was let in with its transaction, when it was queued and again at `EXEC`.
    Transaction,
    /// It has been checked against the ACL, and is let in with the other writes of its script.
    Script(Rc<Batch>),
    /// It is let in with the other writes of its transaction, on Redis 7.0.
    Batched(Rc<Batch>),
}

/// Writes that are let in together by the verdict on the first.
#[derive(Default)]
pub struct Batch {
    pub let_in: Cell<Option<SpaceId>>,
    /// Keys that a script declares and that do not exist.
    pub missing_keys: u64,
}

impl Call {
    #[inline(always)]
    pub fn in_script(&self) -> bool {
        matches!(self.origin, Origin::Script(_))
    }

    #[inline(always)]
    pub fn native_name(&self) -> Str {
        self.commands.native_name(self.spec)
    }

    /// Fails unless the caller's ACL allows the native command with these arguments.
    pub fn check_acl(&self, db: i32, args: &(impl Argv + ?Sized)) -> Result<()> {
        self.credential.check_command(db, self.spec, self.native_name().arg(), args)
    }

    /// Counts it against the namespace's limits on commands, once.
    #[inline(always)]
    pub fn pay(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.paid, true) { Ok(()) } else { self.space.spend_command() }
    }
}

/// What a command that the filter has renamed is to do in the relay.
pub enum Errand {
    /// With stored keys.
    Run(Call),
    /// Find its caller first. It has logical keys, and had these wrappers.
    Identify(&'static Spec, Vec<u8>),
    /// Run it as it is, for an ordinary user, and keep its client in its database.
    KeepDatabase(&'static Spec),
    Refuse(Error),
}

/// An errand on its way. It is matched by the identity of the command's name, a string that the filter
/// made. That lasts through a transaction, and cannot be typed.
pub struct Ticket {
    pub name: Str,
    pub errand: Errand,
    /// The command, if the server was given no more of it than its keys.
    pub args: Option<Vec<Str>>,
}
