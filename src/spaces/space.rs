//! One namespace, with all that a command needs of it at hand.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use crate::error::{Error, Result};
use crate::namespace::{Prefix, Role, shadow_login};
use crate::rewrite::TtlPolicy;
use crate::settings;
use crate::usage::{self, Account, Limits};

/// Tells a namespace from all others since the module was loaded, also from an earlier tenant of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpaceId(pub(super) u64);

type KeyCounts = Vec<(i32, u64)>;

pub struct Space {
    pub id: SpaceId,
    /// `None` for the shadow of the whole server.
    pub tenant: Option<Box<[u8]>>,
    pub shadow: bool,
    pub prefix: Prefix,
    /// The prefix without the shadow's part.
    pub production: Prefix,
    /// The keys in each database by the last scan for `INFO`, and until when that will do.
    pub counted: RefCell<Option<(Instant, KeyCounts)>>,
    pub cpu: Rc<usage::cpu::Meter>,
    /// When its tenant was registered, if it is.
    pub(super) born: Cell<Option<u64>>,
    pub(super) account: OnceCell<Rc<Account>>,
    /// Why no command may run here.
    pub(super) closed: RefCell<Option<Error>>,
}

impl Space {
    /// Fails if the tenant is suspended or gone.
    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        self.closed.borrow().clone().map_or(Ok(()), Err)
    }

    /// Whether it belongs to a tenant from the registry.
    #[inline]
    pub fn is_registered(&self) -> bool {
        self.born.get().is_some()
    }

    /// A registered tenant's, or that of its shadow.
    #[inline(always)]
    pub fn account(&self) -> Option<&Rc<Account>> {
        self.account.get()
    }

    /// The account that counts exactly the keys of this space, if there is one.
    pub fn own_account(&self) -> Option<&Rc<Account>> {
        if self.tenant.is_none() { Some(usage::shadow_total()) } else { self.account() }
    }

    /// Visits every account that a write here is charged to.
    #[inline(always)]
    pub fn for_each_account(&self, mut visit: impl FnMut(&Account)) {
        if let Some(account) = self.account() {
            visit(account);
        }
        if self.shadow {
            visit(usage::shadow_total());
        }
    }

    #[inline(always)]
    pub fn limits(&self) -> Limits {
        self.account().map(|account| account.limits()).unwrap_or_default()
    }

    #[inline(always)]
    pub fn spend_command(&self) -> Result<()> {
        if let Some(account) = self.account() {
            self.cpu.check(account.limits().maxcpu).or_else(|error| account.reject(error))?;
        }
        if self.shadow {
            usage::shadow_total().spend_command()?;
        }
        self.account().map_or(Ok(()), |account| account.spend_command())
    }

    /// Whether production keys may show through here.
    #[inline(always)]
    pub fn reads_through(&self) -> bool {
        self.shadow && !settings::get().shadow_readthrough.borrow().is_empty()
    }

    /// Whether writes have to be judged.
    #[inline(always)]
    pub fn is_guarded(&self) -> bool {
        self.shadow || self.limits().bind_writes()
    }

    #[inline(always)]
    pub fn ttl_policy(&self) -> Option<TtlPolicy> {
        let limits = self.limits();
        let cap = if self.shadow { settings::get().shadow_ttl.get() as u64 } else { 0 };
        TtlPolicy::new(limits.default_ttl, limits.max_ttl, cap)
    }

    /// Whether this is where that user's own commands go.
    pub fn is_home_of(&self, user: &[u8]) -> bool {
        match Role::of(user) {
            Role::Plain => !self.shadow && self.tenant.as_deref() == Some(user),
            Role::Shadow(tenant) => self.shadow && self.tenant.as_deref() == tenant,
        }
    }

    /// The name of that user.
    pub fn user(&self) -> Vec<u8> {
        match (&self.tenant, self.shadow) {
            (Some(tenant), true) => [shadow_login(Some("")).as_bytes(), tenant].concat(),
            (Some(tenant), false) => tenant.to_vec(),
            (None, _) => shadow_login(None).into(),
        }
    }
}
