//! Who is calling, what its ACL allows, and which namespace follows from it and a command's wrappers.

use std::cell::Cell;
use std::rc::Rc;

use super::argv::Argv;
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Arg, Global, KeyAccess, Str, User};
use crate::namespace::Role;
use crate::rewrite::{Spec, Wrappers};
use crate::spaces::{self, Space};
use crate::{settings, tenants};

const NOT_YOURS: Error = Error::fixed("NOPERM a confined user cannot act for a tenant with NS.AS");

const NOT_YOUR_RUN: Error =
    Error::fixed("NOPERM this user cannot act in that run; log in with the run's credentials");

static SETTINGS_CHANGES: Global<Cell<u64>> = Global::new();

static LAST_WITHOUT_SESSION: Global<Cell<Option<Rc<Credential>>>> = Global::new();

#[inline(always)]
fn epoch() -> u64 {
    tenants::generation() + SETTINGS_CHANGES.get().get()
}

pub fn outdate_all() {
    SETTINGS_CHANGES.get().update(|changes| changes + 1);
}

pub struct Credential {
    /// The ACL user.
    pub name: Str,
    /// The name that its namespace follows from. A tenant's further credentials have the tenant's.
    pub owner: Box<[u8]>,
    pub confined: bool,
    pub read_only: bool,
    pub registered: bool,
    /// Its connection is one too many, and about to be closed.
    refusal: Option<Error>,
    epoch: u64,
}

impl Credential {
    pub fn new(name: Str) -> Self {
        let (settings, user) = (settings::get(), name.bytes());
        let identity = tenants::identify(user);
        Self {
            confined: identity.is_some()
                || Role::of(user) != Role::Plain
                || settings.tenant_users.borrow().matches(user),
            owner: identity.as_ref().map_or(user, |identity| identity.tenant_or_login.as_bytes()).into(),
            read_only: identity.as_ref().is_some_and(|identity| identity.read_only),
            registered: identity.is_some(),
            refusal: None,
            epoch: epoch(),
            name,
        }
    }

    pub fn turned_away(self, refusal: Option<Error>) -> Self {
        Self { refusal, ..self }
    }

    /// For callers without a session, who mostly send many commands in a row.
    pub fn recent(name: Str) -> Rc<Self> {
        let last = LAST_WITHOUT_SESSION.get();
        let known = last.take().filter(|known| known.is_current() && known.name.bytes() == name.bytes());
        let credential = known.unwrap_or_else(|| Rc::new(Self::new(name)));
        last.set(Some(credential.clone()));
        credential
    }

    /// False once the registry or a setting has changed.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.epoch == epoch()
    }

    pub fn is_shadow(&self) -> bool {
        Role::of(&self.owner) != Role::Plain
    }

    /// The namespace of a command that it sends with these wrappers.
    pub fn space(&self, Wrappers { tenant, run, shadow, explicit }: Wrappers) -> Result<Rc<Space>> {
        tenants::check_layout()?;
        self.refusal.clone().map_or(Ok(()), Err)?;
        let role = Role::of(&self.owner);
        let own = match role {
            Role::Plain => Some(&*self.owner),
            Role::Shadow(tenant) => tenant,
            Role::Run(_) => None,
        };
        let asked = match tenant {
            Some(_) if self.confined && own.is_some() => return Err(NOT_YOURS),
            tenant => tenant.map(existing).transpose()?,
        };
        let tenant = asked.or(own.filter(|_| !shadow || self.confined || explicit));
        match (role, run) {
            (Role::Run(own), run) if run.is_none_or(|run| run == own) => spaces::in_run(own, tenant),
            (Role::Plain, Some(run)) => match spaces::in_run(run, None)?.tenant.as_deref() {
                tested if self.confined && tested != own => Err(NOT_YOUR_RUN),
                Some(_) => spaces::in_run(run, asked),
                None => spaces::in_run(run, tenant),
            },
            (_, Some(_)) => Err(NOT_YOUR_RUN),
            (_, None) => spaces::get(tenant, shadow || role != Role::Plain),
        }
    }

    /// On Redis 7.0 the registry's logins may run no native data command, or they would get past
    /// their limits. So their `NS.*` commands are not checked against their ACL again.
    #[inline]
    pub fn is_vouched_for(&self) -> bool {
        self.registered && !host::knows_callers()
    }

    /// Whether its ACL is the one that the registry gives, so that we know what it allows.
    #[inline]
    pub fn has_registry_acl(&self) -> bool {
        self.registered && !tenants::is_edited_by_hand(&self.name)
    }

    /// Whether the user's key patterns cover these keys. The registry's logins may declare any key
    /// to a script, so for them it takes a command to tell.
    pub fn may_access<'k>(
        &self,
        db: i32,
        keys: impl IntoIterator<Item = Arg<'k>>,
        access: KeyAccess,
    ) -> bool {
        let command = self.registered.then(|| match access {
            KeyAccess::Read => Str::new(b"ns.get"),
            KeyAccess::Write => Str::new(b"ns.del"),
        });
        self.may(|user| {
            keys.into_iter().all(|key| match &command {
                Some(command) => user.may_run(db, &[command.arg(), key]),
                None => user.may_access(key, access),
            })
        })
    }

    /// Asks the ACL. A user that has been deleted may do nothing.
    #[inline]
    fn may(&self, question: impl FnOnce(&User) -> bool) -> bool {
        self.is_vouched_for() || User::with(self.name.arg(), question) == Some(true)
    }

    /// Fails unless the user may run these arguments under this name.
    pub fn check_command(&self, db: i32, spec: &Spec, name: Arg, args: &(impl Argv + ?Sized)) -> Result<()> {
        let rest = (1..args.count()).map(|index| args.string(index));
        let command: smallvec::SmallVec<[Arg; 8]> = std::iter::once(name).chain(rest).collect();
        if self.may(|user| user.may_run(db, &command)) { Ok(()) } else { Err(self.denial(spec)) }
    }

    /// Fails unless the user's key patterns cover the whole namespace.
    pub fn check_namespace(&self, db: i32, space: &Space, access: KeyAccess) -> Result<()> {
        let probes = [b"".as_slice(), b"*any key*"].map(|name| Str::new(&space.prefix.pattern(name)));
        if self.may_access(db, probes.iter().map(Str::arg), access) {
            return Ok(());
        }
        Err(error!(
            "NOPERM this command needs permission for all keys that match {}",
            quoted(&space.prefix.pattern(b"*"))
        ))
    }

    #[cold]
    pub fn denial(&self, spec: &Spec) -> Error {
        error!(
            "NOPERM User {} has no permissions to run the '{}' command on these keys or channels",
            quoted(self.name.bytes()),
            spec.name
        )
    }
}

/// A lost id, such as `null`, must not get a namespace.
fn existing(tenant: &[u8]) -> Result<&[u8]> {
    let is_registered = spaces::find(tenant, false).is_some_and(|space| space.is_registered());
    if is_registered || User::exists(tenant) {
        Ok(tenant)
    } else {
        Err(error!("ERR no tenant or ACL user {}; NS.TENANT LIST shows the tenants", quoted(tenant)))
    }
}
