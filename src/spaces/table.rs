//! All namespaces, by name and by the keys that they hold.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::space::Space;
use crate::host::Global;
use crate::settings;

type ByName = HashMap<Box<[u8]>, Rc<Space>>;

#[derive(Default)]
pub(super) struct Table {
    /// In production and in the shadow.
    pub tenants: [RefCell<ByName>; 2],
    /// The unnamed shadow, and all named runs together. Each key of test data is in one of them.
    pub shadow_roots: OnceCell<[Rc<Space>; 2]>,
    pub runs: RefCell<Vec<Rc<RunSpaces>>>,
}

pub(super) struct RunSpaces {
    pub own: Rc<Space>,
    pub tenants: RefCell<ByName>,
}

impl RunSpaces {
    pub fn all(&self) -> Vec<Rc<Space>> {
        [&self.own].into_iter().chain(self.tenants.borrow().values()).cloned().collect()
    }
}

pub(super) static TABLE: Global<Table> = Global::new();

/// The namespace of a tenant or user, if it has been used or registered.
#[inline]
pub fn find(tenant: &[u8], shadow: bool) -> Option<Rc<Space>> {
    TABLE.get().tenants[usize::from(shadow)].borrow().get(tenant).cloned()
}

/// Between them they hold all test data. There are none until the first namespace is made.
#[inline]
pub fn shadow_roots() -> &'static [Rc<Space>] {
    TABLE.get().shadow_roots.get().map_or(&[], |roots| roots)
}

/// Those of all namespaces that pass the test.
pub fn select(mut test: impl FnMut(&Space) -> bool) -> Vec<Rc<Space>> {
    let [live, shadow] = TABLE.get().tenants.each_ref().map(RefCell::borrow);
    let in_runs: Vec<_> = TABLE.get().runs.borrow().iter().flat_map(|run| run.all()).collect();
    shadow_roots()
        .iter()
        .chain(&in_runs)
        .chain(live.values())
        .chain(shadow.values())
        .filter(|space| test(space))
        .cloned()
        .collect()
}

/// Where a stored key belongs.
pub(super) struct Route<'k> {
    /// For test data, one of the `shadow_roots`.
    pub root: Option<&'static Rc<Space>>,
    pub own: Option<Rc<Space>>,
    /// If it has no namespace of its own: the encoded name of the tenant that it would belong to.
    pub unclaimed: Option<&'k [u8]>,
}

impl Route<'_> {
    #[inline]
    pub fn spaces(&self) -> impl Iterator<Item = &Rc<Space>> {
        let run = self.own.as_ref().and_then(|own| own.root.as_ref()).filter(|outer| outer.run.is_some());
        self.root.into_iter().chain(run).chain(&self.own)
    }
}

/// The one place that tells from a key's name whose it is.
#[inline]
pub(super) fn route(key: &[u8]) -> Route<'_> {
    let (mut root, mut inner) = (None, key);
    if let [unnamed, runs] = shadow_roots()
        && let Some(logical) = unnamed.prefix.strip(key)
    {
        if runs.prefix.strip(key).is_some() {
            return Route { root: Some(runs), own: in_a_run(key), unclaimed: None };
        }
        (root, inner) = (Some(unnamed), logical.bytes());
    }
    let name = settings::layout().name_in(inner);
    let own = match name {
        Some(name) if name.contains(&b'%') => {
            settings::layout().owner_of(inner).and_then(|name| find(&name, root.is_some()))
        }
        _ => name.and_then(|name| find(name, root.is_some())),
    };
    let own = own.filter(|space| space.prefix.strip(key).is_some());
    Route { root, unclaimed: name.filter(|_| own.is_none()), own }
}

#[inline(never)]
fn in_a_run(key: &[u8]) -> Option<Rc<Space>> {
    let runs = TABLE.get().runs.borrow();
    let (run, logical) = runs.iter().find_map(|run| Some((run, run.own.prefix.strip(key)?)))?;
    let (layout, inner) = (settings::layout(), logical.bytes());
    let tenant = match layout.name_in(inner) {
        Some(name) if name.contains(&b'%') => {
            layout.owner_of(inner).and_then(|name| run.tenants.borrow().get(&*name).cloned())
        }
        name => name.and_then(|name| run.tenants.borrow().get(name).cloned()),
    };
    Some(tenant.filter(|space| space.prefix.strip(key).is_some()).unwrap_or_else(|| run.own.clone()))
}

/// The namespaces that hold this key, the outermost first.
#[inline]
pub fn owners(key: &[u8]) -> impl Iterator<Item = Rc<Space>> + use<> {
    route(key).spaces().cloned().collect::<smallvec::SmallVec<[_; 3]>>().into_iter()
}

pub(super) fn holds(space: &Space, key: &[u8]) -> bool {
    route(key).spaces().any(|owner| owner.id == space.id)
}
