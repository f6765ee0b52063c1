//! The births and deaths of namespaces.

use std::rc::Rc;

use super::flush;
use super::space::Space;
use super::table::{TABLE, find, shadow_roots};
use super::{ledger, runs};
use crate::error::{Result, error};
use crate::host::Event;
use crate::settings;
use crate::usage::Limits;

/// At this many, those of ACL users go unless they are in use: users come and go without telling us.
const SWEEP_AT: usize = 100_000;

/// Makes the namespace if need be. Without a tenant, it is the shadow of the whole server.
#[inline]
pub fn get(tenant: Option<&[u8]>, shadow: bool) -> Result<Rc<Space>> {
    match tenant {
        Some(name) => find(name, shadow).map_or_else(|| add(name, shadow), Ok),
        None => {
            assert!(shadow, "the bare keyspace is no namespace");
            ledger::listen();
            Ok(shadow_roots()[0].clone())
        }
    }
}

#[cold]
fn add(tenant: &[u8], shadow: bool) -> Result<Rc<Space>> {
    let production = settings::layout().tenant(tenant)?;
    ledger::listen();
    super::initials::add(&production);
    let root = shadow.then(|| shadow_roots()[0].clone());
    let prefix = root.as_ref().map_or_else(|| production.clone(), |root| root.prefix.around(&production));
    let space = Rc::new(Space::new(Some(tenant), shadow, prefix, production, root));
    ledger::open(&space);
    let mut spaces = TABLE.get().tenants[usize::from(shadow)].borrow_mut();
    if spaces.len() >= SWEEP_AT && spaces.len() == spaces.capacity() {
        let is_unused = |space: &Rc<Space>| !space.is_registered() && Rc::strong_count(space) == 1;
        spaces.extract_if(|_, space| is_unused(space)).for_each(|(_, space)| ledger::close(&space));
    }
    spaces.insert(tenant.into(), space.clone());
    Ok(space)
}

#[derive(Clone, Copy)]
pub enum Standing {
    Active(Limits),
    Suspended(Limits),
    /// Its keys are still being removed.
    Deleting,
}

/// Brings a registered tenant's two namespaces up to date. One that was born later replaces it.
pub fn enrol(tenant: &str, born: u64, standing: Standing) {
    if find(tenant.as_bytes(), false).is_some_and(|space| space.born.get().is_some_and(|own| own != born)) {
        retire(tenant);
    }
    for space in [false, true].into_iter().filter_map(|shadow| get(Some(tenant.as_bytes()), shadow).ok()) {
        space.born.set(Some(born));
        if let Standing::Active(limits) | Standing::Suspended(limits) = standing {
            space.account.set_limits(limits, false);
        }
        space.closed.replace(match standing {
            Standing::Active(_) => None,
            Standing::Suspended(_) => {
                Some(error!("NOPERM tenant '{tenant}' is suspended; NS.TENANT RESUME ends that"))
            }
            Standing::Deleting => Some(error!("NOPERM tenant '{tenant}' has been deleted")),
        });
    }
    runs::on_tenant_change(tenant);
}

/// Ends a registered tenant's namespaces. What still holds one, such as a blocked command, finds it closed.
pub fn retire(tenant: &str) {
    for shadow in [false, true] {
        if let Some(space) = find(tenant.as_bytes(), shadow).filter(|space| space.is_registered()) {
            flush::end_with(&space);
            TABLE.get().tenants[usize::from(shadow)].borrow_mut().remove(tenant.as_bytes());
            ledger::close(&space);
            space.closed.replace(Some(error!("NOPERM tenant '{tenant}' has been deleted")));
        }
    }
    runs::on_tenant_change(tenant);
}

pub(super) fn on_server_event(event: &Event) {
    if let Event::Configured(b"ns.shadow-maxmemory") = event {
        shadow_roots().iter().for_each(|root| root.apply_shadow_budget());
    }
}
