//! A namespace, with all that a command needs of it at hand.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;

use crate::error::{Error, Result, error, quoted};
use crate::host::Global;
use crate::namespace::{Prefix, Role};
use crate::rewrite::TtlPolicy;
use crate::settings;
use crate::shadow::readthrough;
use crate::tenants::{self, Life};
use crate::usage::{self, Account};

/// The cache is emptied at this size. ACL users come and go without telling us.
const MOST_CACHED: usize = 100_000;

type KeyCounts = Vec<(i32, u64)>;
type ByName = HashMap<Box<[u8]>, Rc<Space>>;

pub struct Space {
    pub prefix: Prefix,
    /// `None` for the shadow of the whole server.
    pub tenant: Option<Box<[u8]>>,
    pub shadow: bool,
    /// The prefix without the shadow's part.
    pub production: Prefix,
    /// A registered tenant's, or that of its shadow.
    pub account: Option<Rc<Account>>,
    /// The keys in each database by the last scan for `INFO`, and until when that will do.
    pub counted: RefCell<Option<(Instant, KeyCounts)>>,
    /// Why no command may run here.
    closed: Option<Error>,
    generation: u64,
}

#[derive(Default)]
struct Spaces {
    generation: Cell<u64>,
    /// In production and in the shadow.
    tenants: [RefCell<ByName>; 2],
    whole_shadow: RefCell<Option<Rc<Space>>>,
}

static SPACES: Global<Spaces> = Global::new();

impl Space {
    /// `tenant` may be `None` only in the shadow.
    #[inline]
    pub fn get(tenant: Option<&[u8]>, shadow: bool) -> Result<Rc<Self>> {
        let spaces = SPACES.get();
        if spaces.generation.replace(tenants::generation()) != tenants::generation() {
            spaces.tenants.iter().for_each(|cache| drop(cache.take()));
            spaces.whole_shadow.take();
        }
        let cache = &spaces.tenants[usize::from(shadow)];
        let cached = match tenant {
            Some(name) => cache.borrow().get(name).cloned(),
            None => spaces.whole_shadow.borrow().clone(),
        };
        if let Some(space) = cached {
            return Ok(space);
        }
        let space = Rc::new(Self::new(tenant, shadow)?);
        if cache.borrow().len() >= MOST_CACHED {
            cache.take();
        }
        match tenant {
            Some(name) => cache.borrow_mut().insert(name.into(), space.clone()),
            None => spaces.whole_shadow.replace(Some(space.clone())),
        };
        Ok(space)
    }

    /// The space of a registered tenant, if it is at hand.
    #[inline]
    pub fn cached_tenant(tenant: &[u8], shadow: bool) -> Option<Rc<Self>> {
        let cache = SPACES.get().tenants[usize::from(shadow)].borrow();
        cache
            .get(tenant)
            .filter(|space| space.account.is_some() && space.generation == tenants::generation())
            .cloned()
    }

    #[cold]
    fn new(tenant: Option<&[u8]>, shadow: bool) -> Result<Self> {
        assert!(shadow || tenant.is_some(), "the bare keyspace is no namespace");
        tenants::check_layout()?;
        let production = tenant.map(|name| settings::layout().tenant(name)).transpose()?.unwrap_or_default();
        let closed = tenant.and_then(tenants::find).and_then(|record| match record.life {
            Life::Deleting => Some(error!("NOPERM tenant '{}' has been deleted", record.id)),
            _ => record
                .suspended
                .value
                .then(|| error!("NOPERM tenant '{}' is suspended; NS.TENANT RESUME ends that", record.id)),
        });
        Ok(Self {
            prefix: if shadow {
                usage::shadow_total().prefix.around(&production)
            } else {
                production.clone()
            },
            tenant: tenant.map(Into::into),
            shadow,
            production,
            account: tenant
                .and_then(usage::books)
                .map(|books| if shadow { books.shadow } else { books.live }),
            counted: RefCell::default(),
            closed,
            generation: tenants::generation(),
        })
    }

    /// Fails if the tenant is suspended or gone, also if that came after this space was found.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.generation == tenants::generation() {
            self.closed.clone().map_or(Ok(()), Err)
        } else {
            self.check_again()
        }
    }

    #[cold]
    fn check_again(&self) -> Result<()> {
        let now = Self::get(self.tenant.as_deref(), self.shadow)?;
        if self
            .account
            .as_ref()
            .is_some_and(|account| now.account.as_ref().is_none_or(|current| !Rc::ptr_eq(account, current)))
        {
            return Err(error!(
                "NOPERM tenant {} has been deleted",
                quoted(self.tenant.as_deref().unwrap_or_default())
            ));
        }
        now.check_open()
    }

    /// The account that counts exactly the keys of this space, if there is one.
    pub fn own_account(&self) -> Option<&Rc<Account>> {
        if self.tenant.is_none() { Some(usage::shadow_total()) } else { self.account.as_ref() }
    }

    /// Visits every account that a write here is charged to.
    #[inline(always)]
    pub fn for_each_account(&self, mut visit: impl FnMut(&Account)) {
        if let Some(account) = &self.account {
            visit(account);
        }
        if self.shadow {
            visit(usage::shadow_total());
        }
    }

    #[inline(always)]
    pub fn spend_command(&self) -> Result<()> {
        if self.shadow {
            usage::shadow_total().spend_command()?;
        }
        if let Some(account) = &self.account {
            account.spend_command()?;
        }
        Ok(())
    }

    /// Whether production keys may show through here.
    #[inline(always)]
    pub fn reads_through(&self) -> bool {
        self.shadow && readthrough::is_on()
    }

    /// Whether writes have to pass the guard.
    #[inline]
    pub fn is_guarded(&self) -> bool {
        self.shadow || self.account.as_ref().is_some_and(|account| account.limits().bind_writes())
    }

    #[inline(always)]
    pub fn ttl_policy(&self) -> Option<TtlPolicy> {
        let limits = self.account.as_ref().map(|account| account.limits()).unwrap_or_default();
        let max = match (limits.max_ttl, self.shadow.then(|| settings::get().shadow_ttl.get() as u64)) {
            (own, None) => own,
            (0, Some(cap)) => cap,
            (own, Some(cap)) => own.min(cap),
        };
        TtlPolicy::new(limits.default_ttl, max)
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
            (Some(tenant), true) => [crate::namespace::shadow_login(Some("")).as_bytes(), tenant].concat(),
            (Some(tenant), false) => tenant.to_vec(),
            (None, _) => crate::namespace::shadow_login(None).into(),
        }
    }
}
