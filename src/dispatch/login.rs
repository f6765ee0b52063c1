//! Who is calling, and which namespace follows from that and the command.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Arg, Global, KeyAccess, Str, User};
use crate::namespace::Role;
use crate::rewrite::Spec;
use crate::spaces::Space;
use crate::{settings, tenants};

const NOT_YOURS: Error = Error::fixed("NOPERM a confined user cannot act for a tenant with NS.AS");

static SETTINGS_CHANGES: Global<Cell<u64>> = Global::new();

static LAST_WITHOUT_SESSION: Global<Cell<Option<Rc<Login>>>> = Global::new();

/// A `Login` holds for as long as this number stays.
#[inline]
pub fn epoch() -> u64 {
    tenants::generation() + SETTINGS_CHANGES.get().get()
}

pub fn outdate_all() {
    SETTINGS_CHANGES.get().update(|changes| changes + 1);
    super::shortcut::forget_all();
}

pub struct Login {
    pub name: Str,
    pub confined: bool,
    pub prefixes_subscriptions: bool,
    registered: bool,
    epoch: u64,
    home: OnceCell<Result<Rc<Space>>>,
}

impl Login {
    pub fn new(name: Str) -> Self {
        let (settings, user) = (settings::get(), name.bytes());
        let registered = tenants::live(user).is_some();
        Self {
            confined: registered
                || Role::of(user) != Role::Plain
                || settings.tenant_users.borrow().matches(user),
            prefixes_subscriptions: settings.subscribe_prefixing.borrow().matches(user),
            registered,
            epoch: epoch(),
            home: OnceCell::new(),
            name,
        }
    }

    /// For callers without a session, who mostly send many commands in a row.
    pub fn recent(name: Str) -> Rc<Self> {
        let last = LAST_WITHOUT_SESSION.get();
        let known = last.take().filter(|login| login.epoch == epoch() && login.name.bytes() == name.bytes());
        let login = known.unwrap_or_else(|| Rc::new(Self::new(name)));
        last.set(Some(login.clone()));
        login
    }

    pub fn is_shadow(&self) -> bool {
        Role::of(self.name.bytes()) != Role::Plain
    }

    fn own_space(&self, shadow: bool) -> Result<Rc<Space>> {
        match Role::of(self.name.bytes()) {
            Role::Plain => crate::spaces::get(Some(self.name.bytes()), shadow),
            Role::Shadow(tenant) => crate::spaces::get(tenant, true),
        }
    }

    /// The namespace of a command that this user sends with these wrappers. `explicit` is for `NS.<X>`.
    #[inline(always)]
    pub fn space(&self, tenant: Option<Arg>, shadow: bool, explicit: bool) -> Result<Rc<Space>> {
        tenants::check_layout()?;
        match tenant {
            None if !shadow => self.home.get_or_init(|| self.own_space(false)).clone(),
            None if self.confined || explicit => self.own_space(true),
            None => crate::spaces::get(None, true),
            Some(_) if self.confined && Role::of(self.name.bytes()) != Role::Shadow(None) => Err(NOT_YOURS),
            Some(tenant) => space_of(tenant, shadow || self.confined),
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
    pub fn may_access<'k>(&self, keys: impl IntoIterator<Item = Arg<'k>>, access: KeyAccess) -> bool {
        let command = self.registered.then(|| match access {
            KeyAccess::Read => Str::new(b"ns.get"),
            KeyAccess::Write => Str::new(b"ns.del"),
        });
        self.may(|user| {
            keys.into_iter().all(|key| match &command {
                Some(command) => user.may_run(&[command.arg(), key]),
                None => user.may_access(key, access),
            })
        })
    }

    /// Asks the ACL. A user that has been deleted may do nothing.
    #[inline]
    fn may(&self, question: impl FnOnce(&User) -> bool) -> bool {
        self.is_vouched_for() || User::with(self.name.arg(), question) == Some(true)
    }

    /// Fails unless the user may run this native command; its first argument is taken from `name`.
    pub fn check_command(
        &self,
        spec: &Spec,
        name: Arg,
        args: &(impl super::argv::Argv + ?Sized),
    ) -> Result<()> {
        let rest = (1..args.count()).map(|index| args.string(index));
        let command: smallvec::SmallVec<[Arg; 8]> = std::iter::once(name).chain(rest).collect();
        if self.may(|user| user.may_run(&command)) { Ok(()) } else { Err(self.denial(spec)) }
    }

    /// Fails unless the user's key patterns cover the whole namespace.
    pub fn check_namespace(&self, space: &Space, access: KeyAccess) -> Result<()> {
        let probes = [b"".as_slice(), b"*any key*"].map(|name| Str::new(&space.prefix.pattern(name)));
        if self.may_access(probes.iter().map(Str::arg), access) {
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
#[inline]
fn space_of(tenant: Arg, shadow: bool) -> Result<Rc<Space>> {
    let name = tenant.bytes();
    if let Some(space) = crate::spaces::find(name, shadow).filter(|space| space.is_registered()) {
        return Ok(space);
    }
    if User::with(tenant, |_| ()).is_none() && tenants::live(name).is_none() {
        return Err(error!("ERR no tenant or ACL user {}; NS.TENANT LIST shows the tenants", quoted(name)));
    }
    crate::spaces::get(Some(name), shadow)
}
