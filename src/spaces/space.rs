//! One namespace, with all that a command needs of it at hand.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::run::Run;
use super::upkeep::Upkeep;
use super::view::View;
use crate::error::{Error, Result};
use crate::host::{Global, Str};
use crate::namespace::{Globs, Logical, Prefix, Role, run_login, shadow_login};
use crate::rewrite::TtlPolicy;
use crate::settings;
use crate::usage::cpu::Meter;
use crate::usage::{Account, Limits, Measured, Policy};

/// Tells a namespace from all others since the module was loaded, also from an earlier tenant of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpaceId(u64);

static LAST_ID: Global<Cell<u64>> = Global::new();

/// Between two surveys of a namespace, if it was active and if it was not. An ordinary user's
/// change to one of its keys shows no sooner.
const SURVEY_GAP: Duration = Duration::from_secs(2);
const IDLE_SURVEY_GAP: Duration = Duration::from_secs(300);

pub struct Space {
    pub id: SpaceId,
    /// `None` for the shadow of the whole server.
    pub tenant: Option<Box<[u8]>>,
    pub shadow: bool,
    pub prefix: Prefix,
    /// The prefix without the shadow's part.
    pub production: Prefix,
    pub account: Account,
    pub cpu: Rc<Meter>,
    pub view: View,
    /// The named run that it belongs to.
    pub run: Option<Rc<Run>>,
    /// The namespace that holds all of its keys too: one of the roots of test data, or a run within those.
    pub(super) root: Option<Rc<Space>>,
    pub(super) upkeep: Upkeep,
    /// When its tenant was registered, if it is.
    pub(super) born: Cell<Option<u64>>,
    /// Why no command may run here.
    pub(super) closed: RefCell<Option<Error>>,
}

impl Space {
    pub(super) fn new(
        tenant: Option<&[u8]>,
        shadow: bool,
        prefix: Prefix,
        production: Prefix,
        root: Option<Rc<Self>>,
    ) -> Self {
        LAST_ID.get().update(|id| id + 1);
        Self {
            id: SpaceId(LAST_ID.get().get()),
            tenant: tenant.map(Into::into),
            shadow,
            account: Account::new(prefix.bytes().len()),
            cpu: Rc::default(),
            view: View::default(),
            prefix,
            production,
            run: None,
            root,
            upkeep: Upkeep::default(),
            born: Cell::new(None),
            closed: RefCell::default(),
        }
    }

    /// Fails if the tenant is suspended or gone.
    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        self.closed.borrow().clone().map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.closed.borrow().is_none()
    }

    /// Whether it belongs to a tenant from the registry.
    #[inline]
    pub fn is_registered(&self) -> bool {
        self.born.get().is_some()
    }

    /// Visits every account that a write here is charged to.
    #[inline(always)]
    pub fn for_each_account(&self, mut visit: impl FnMut(&Account)) {
        visit(&self.account);
        self.outer().for_each(|outer| visit(&outer.account));
    }

    /// The namespaces that hold all of its keys too, the innermost first.
    #[inline(always)]
    pub fn outer(&self) -> impl Iterator<Item = &Rc<Self>> {
        std::iter::successors(self.root.as_ref(), |outer| outer.root.as_ref())
    }

    pub fn run_name(&self) -> Option<&[u8]> {
        self.run.as_ref().map(|run| run.name.as_bytes())
    }

    /// Whether it is one of the two roots of test data.
    #[inline(always)]
    pub(super) fn is_shadow_root(&self) -> bool {
        self.shadow && self.root.is_none()
    }

    /// The two share `ns.shadow-maxmemory`.
    pub(super) fn apply_shadow_budget(&self) {
        let maxmemory = (settings::get().shadow_maxmemory.get() as u64).min(1 << 56);
        self.account.set_limits(Limits { maxmemory, ..Limits::default() }, true);
    }

    #[inline(always)]
    pub fn limits(&self) -> Limits {
        self.account.limits()
    }

    #[inline(always)]
    pub fn check_cpu(&self) -> Result<()> {
        self.cpu.check(self.limits().maxcpu).or_else(|error| self.account.reject(error))
    }

    #[inline(always)]
    pub fn spend_command(&self) -> Result<()> {
        self.check_cpu()?;
        self.outer().try_for_each(|outer| outer.account.spend_command())?;
        self.account.spend_command()
    }

    /// Whether its memory counts against a quota, or against the limits on test data.
    #[inline(always)]
    pub fn counts_memory(&self) -> bool {
        self.shadow || self.limits().maxmemory > 0
    }

    /// Whether it gives up keys at its quota.
    pub fn may_evict(&self) -> bool {
        let Limits { maxmemory, maxkeys, .. } = self.limits();
        maxmemory | maxkeys != 0 && !self.is_shadow_root() && self.account.policy() != Policy::NoEviction
    }

    #[inline]
    pub(super) fn stored(&self, name: &[u8], buffer: &mut Vec<u8>) -> Str {
        Str::new(self.prefix.join(name, buffer).bytes())
    }

    /// Takes the stored name of one of its keys.
    #[inline]
    pub(super) fn logical<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        &key[self.prefix.bytes().len()..]
    }

    /// A number that changes when it does anything, or its keys come or go.
    pub(super) fn activity(&self) -> u64 {
        self.account.commands.get() + self.account.changes.get()
    }

    pub(super) fn is_due_for_survey(&self) -> bool {
        self.upkeep.surveyed.get().is_none_or(|(ended, activity)| {
            let has_news = activity != self.activity() || self.account.measured.get() != Measured::Yes;
            ended.elapsed() > if has_news { SURVEY_GAP } else { IDLE_SURVEY_GAP }
        })
    }

    /// Whether production keys may show through here.
    #[inline(always)]
    pub fn reads_through(&self) -> bool {
        self.shadow && self.with_readthrough(|globs| !globs.is_empty())
    }

    pub fn reads_through_to(&self, key: Logical) -> bool {
        self.shadow && self.with_readthrough(|globs| globs.matches(key.bytes()))
    }

    #[inline(always)]
    fn with_readthrough(&self, ask: impl FnOnce(&Globs) -> bool) -> bool {
        match self.run.as_ref().and_then(|run| run.readthrough.as_ref()) {
            Some(own) => ask(own),
            None => ask(&settings::get().shadow_readthrough.borrow()),
        }
    }

    /// The longest TTL of test data, in seconds; 0 in production.
    #[inline(always)]
    pub fn cap(&self) -> u64 {
        let own = self.run.as_ref().and_then(|run| run.terms.ttl);
        if self.shadow { own.unwrap_or_else(|| settings::get().shadow_ttl.get() as u64) } else { 0 }
    }

    /// Whether writes have to be judged.
    #[inline(always)]
    pub fn is_guarded(&self) -> bool {
        self.shadow || self.limits().bind_writes()
    }

    #[inline(always)]
    pub fn ttl_policy(&self) -> Option<TtlPolicy> {
        let limits = self.limits();
        TtlPolicy::new(limits.default_ttl, limits.max_ttl, self.cap())
    }

    /// Whether this is where that user's own commands go.
    pub fn is_home_of(&self, user: &[u8]) -> bool {
        match Role::of(user) {
            Role::Plain => !self.shadow && self.tenant.as_deref() == Some(user),
            Role::Shadow(tenant) => self.shadow && self.run.is_none() && self.tenant.as_deref() == tenant,
            Role::Run(run) => self.run_name() == Some(run),
        }
    }

    /// The name of that user.
    pub fn user(&self) -> Vec<u8> {
        if let Some(run) = &self.run {
            return run_login(&run.name).into();
        }
        match (&self.tenant, self.shadow) {
            (Some(tenant), true) => [shadow_login(Some("")).as_bytes(), tenant].concat(),
            (Some(tenant), false) => tenant.to_vec(),
            (None, _) => shadow_login(None).into(),
        }
    }
}
