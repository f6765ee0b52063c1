//! All namespaces by name, and their births and deaths.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::space::{Space, SpaceId};
use crate::error::{Result, error};
use crate::host::Global;
use crate::namespace::Prefix;
use crate::settings;
use crate::usage::{self, Limits};

/// At this many, those of ACL users go unless they are in use: users come and go without telling us.
const SWEEP_AT: usize = 100_000;

type ByName = HashMap<Box<[u8]>, Rc<Space>>;

#[derive(Default)]
struct Table {
    last_id: Cell<u64>,
    /// In production and in the shadow.
    tenants: [RefCell<ByName>; 2],
    whole_shadow: OnceCell<Rc<Space>>,
}

static TABLE: Global<Table> = Global::new();

/// The namespace of a tenant or user, if it has been used or registered.
#[inline]
pub fn find(tenant: &[u8], shadow: bool) -> Option<Rc<Space>> {
    TABLE.get().tenants[usize::from(shadow)].borrow().get(tenant).cloned()
}

/// Makes the namespace if need be. Without a tenant, it is the shadow of the whole server.
#[inline]
pub fn get(tenant: Option<&[u8]>, shadow: bool) -> Result<Rc<Space>> {
    match tenant {
        Some(name) => find(name, shadow).map_or_else(|| add(name, shadow), Ok),
        None => {
            assert!(shadow, "the bare keyspace is no namespace");
            Ok(TABLE.get().whole_shadow.get_or_init(|| new(None, true, Prefix::default())).clone())
        }
    }
}

#[cold]
fn add(tenant: &[u8], shadow: bool) -> Result<Rc<Space>> {
    let space = new(Some(tenant), shadow, settings::layout().tenant(tenant)?);
    let mut spaces = TABLE.get().tenants[usize::from(shadow)].borrow_mut();
    if spaces.len() >= SWEEP_AT && spaces.len() == spaces.capacity() {
        spaces.retain(|_, space| space.is_registered() || Rc::strong_count(space) > 1);
    }
    spaces.insert(tenant.into(), space.clone());
    Ok(space)
}

fn new(tenant: Option<&[u8]>, shadow: bool, production: Prefix) -> Rc<Space> {
    let last_id = &TABLE.get().last_id;
    last_id.update(|id| id + 1);
    Rc::new(Space {
        id: SpaceId(last_id.get()),
        tenant: tenant.map(Into::into),
        shadow,
        prefix: if shadow { usage::shadow_total().prefix.around(&production) } else { production.clone() },
        production,
        counted: RefCell::default(),
        cpu: Rc::default(),
        born: Cell::new(None),
        account: OnceCell::new(),
        closed: RefCell::default(),
    })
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
    let Ok(prefix) = settings::layout().tenant(tenant.as_bytes()) else { return };
    match standing {
        Standing::Active(limits) | Standing::Suspended(limits) => usage::open(tenant, prefix, limits),
        Standing::Deleting => usage::close(tenant),
    }
    for space in [false, true].into_iter().filter_map(|shadow| get(Some(tenant.as_bytes()), shadow).ok()) {
        space.born.set(Some(born));
        if let Some(books) = usage::books(tenant.as_bytes()) {
            space.account.get_or_init(|| if space.shadow { books.shadow } else { books.live });
        }
        space.closed.replace(match standing {
            Standing::Active(_) => None,
            Standing::Suspended(_) => {
                Some(error!("NOPERM tenant '{tenant}' is suspended; NS.TENANT RESUME ends that"))
            }
            Standing::Deleting => Some(error!("NOPERM tenant '{tenant}' has been deleted")),
        });
    }
}

/// Ends a registered tenant's namespaces. What still holds one, such as a blocked command, finds it closed.
pub fn retire(tenant: &str) {
    usage::close(tenant);
    for shadow in [false, true] {
        if let Some(space) = find(tenant.as_bytes(), shadow).filter(|space| space.is_registered()) {
            TABLE.get().tenants[usize::from(shadow)].borrow_mut().remove(tenant.as_bytes());
            space.closed.replace(Some(error!("NOPERM tenant '{tenant}' has been deleted")));
        }
    }
}
