//! The namespaces of named runs. A run of the whole server holds one more for each tenant that it acts for,
//! as the unnamed shadow does.

use std::cell::Cell;
use std::rc::Rc;

use super::ledger;
use super::run::{Run, RunTerms};
use super::space::Space;
use super::table::{RunSpaces, TABLE, find, shadow_roots};
use crate::error::{Result, error, quoted};
use crate::host::{Arg, Ctx};
use crate::keyspace::Coverage;
use crate::namespace::{Globs, Prefix};
use crate::settings;
use crate::usage::{Limits, Policy, Touch};

fn named(name: &[u8]) -> Option<Rc<RunSpaces>> {
    TABLE.get().runs.borrow().iter().find(|run| run.own.run_name() == Some(name)).cloned()
}

/// The namespace of each run, in the order of their names.
pub fn runs() -> Vec<Rc<Space>> {
    TABLE.get().runs.borrow().iter().map(|run| run.own.clone()).collect()
}

/// A run's namespace, and then those within it.
pub fn all_of_run(name: &[u8]) -> Vec<Rc<Space>> {
    named(name).map(|run| run.all()).unwrap_or_default()
}

/// The namespace of a run, or of a tenant within it.
pub fn in_run(name: &[u8], tenant: Option<&[u8]>) -> Result<Rc<Space>> {
    let run =
        named(name).ok_or_else(|| error!("ERR no run {}; NS.LOADTEST LIST shows them", quoted(name)))?;
    let Some(tenant) = tenant.filter(|&tenant| run.own.tenant.as_deref() != Some(tenant)) else {
        return Ok(run.own.clone());
    };
    if run.own.tenant.is_some() {
        return Err(error!("NOPERM run {} is for another tenant", quoted(name)));
    } else if let Some(space) = run.tenants.borrow().get(tenant) {
        return Ok(space.clone());
    }
    let production = settings::layout().tenant(tenant)?;
    let space =
        open(Some(tenant), run.own.prefix.around(&production), production, &run.own, run.own.run.clone());
    run.tenants.borrow_mut().insert(tenant.into(), space.clone());
    Ok(space)
}

fn open(
    tenant: Option<&[u8]>,
    prefix: Prefix,
    production: Prefix,
    outer: &Rc<Space>,
    run: Option<Rc<Run>>,
) -> Rc<Space> {
    let space = Rc::new(Space { run, ..Space::new(tenant, true, prefix, production, Some(outer.clone())) });
    ledger::open_within(&space, outer.account.keys() > 0 || outer.account.coverage() != Coverage::Whole);
    follow_tenant(&space);
    space
}

/// Brings a run up to date. One that was born later replaces it.
pub fn enrol_run(name: &str, born: u64, terms: &RunTerms, paused: bool) {
    let known = named(name.as_bytes()).and_then(|run| run.own.run.clone());
    if let Some(run) = known.filter(|run| run.born == born) {
        return run.paused.set(paused);
    }
    retire_run(name);
    let (layout, tenant) = (settings::layout(), terms.tenant.as_ref().map(|(tenant, _)| tenant.as_bytes()));
    let Ok(production) = tenant.map(|tenant| layout.tenant(tenant)).transpose() else { return };
    let [evictions_before] = Ctx::background().info_numbers(c"stats", [c"evicted_keys"]);
    let run = Run {
        name: name.into(),
        born,
        terms: terms.clone(),
        readthrough: terms.readthrough.as_deref().map(Globs::parse),
        paused: Cell::new(paused),
        counters: Default::default(),
        peak_memory: Cell::new(0),
        evictions_before,
    };
    ledger::listen();
    let prefix = layout.run(name, production.as_ref());
    let own = open(tenant, prefix, production.unwrap_or_default(), &shadow_roots()[1], Some(Rc::new(run)));
    let mut runs = TABLE.get().runs.borrow_mut();
    let at = runs.partition_point(|other| other.own.run_name() < own.run_name());
    runs.insert(at, Rc::new(RunSpaces { own, tenants: Default::default() }));
}

pub fn retire_run(name: &str) {
    for space in all_of_run(name.as_bytes()) {
        super::flush::end_with(&space);
        ledger::close_within(&space);
        space.closed.replace(Some(error!("NOPERM run '{name}' has been stopped")));
    }
    TABLE.get().runs.borrow_mut().retain(|run| run.own.run_name() != Some(name.as_bytes()));
}

/// A tenant's data in a run has the tenant's limits, counted apart, and is closed when the tenant is.
fn follow_tenant(space: &Space) {
    let Some(run) = &space.run else { return };
    let tenant =
        space.tenant.as_deref().and_then(|name| find(name, false)).filter(|tenant| tenant.is_registered());
    let is_own = space.root.as_ref().is_some_and(|outer| outer.run.is_none());
    let mut limits = tenant.as_ref().map(|tenant| tenant.limits()).unwrap_or_default();
    if let Some(maxmemory) = run.terms.maxmemory.filter(|&bytes| is_own && bytes > 0) {
        limits = Limits { maxmemory, policy: Policy::NoEviction, ..limits };
    }
    space.account.set_limits(limits, is_own);
    space.closed.replace(match &run.terms.tenant {
        Some((name, born))
            if *born != 0 && tenant.as_ref().and_then(|tenant| tenant.born.get()) != Some(*born) =>
        {
            Some(error!("NOPERM tenant '{name}' has been deleted"))
        }
        _ => tenant.and_then(|tenant| tenant.check_open().err()),
    });
}

pub(super) fn on_tenant_change(tenant: &str) {
    let runs = TABLE.get().runs.borrow().clone();
    for run in runs {
        let own = Some(run.own.clone()).filter(|own| own.tenant.as_deref() == Some(tenant.as_bytes()));
        own.or_else(|| run.tenants.borrow().get(tenant.as_bytes()).cloned())
            .inspect(|space| follow_tenant(space));
    }
}

/// Books a key that the module keeps beside test data: a marker, or the draft of a copy.
pub fn book_aside(db: i32, key: Arg) {
    shadow_roots()[1].touch(db, (key, key.bytes()), Touch::UNKNOWN, || None);
}

/// False if there is sure to be no such key, which spares most reads a look.
#[inline]
pub fn any_aside() -> bool {
    let in_runs: u64 = TABLE.get().runs.borrow().iter().map(|run| run.own.account.keys()).sum();
    let root = &shadow_roots()[1].account;
    root.keys() != in_runs || root.coverage() != Coverage::Whole || super::flush::is_pending()
}
