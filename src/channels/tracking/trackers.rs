//! All tracking connections, and the table of each namespace that they read in.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::by_prefix::ByPrefix;
use super::table::{Broadcasts, Keys};
use super::tracker::Tracker;
use crate::host::{Ctx, Global};
use crate::spaces::{Space, SpaceId};

pub struct Table {
    pub space: Rc<Space>,
    pub keys: RefCell<Keys>,
    pub broadcasts: RefCell<Broadcasts>,
    /// The table goes with the last of them.
    pub clients: RefCell<HashSet<u64>>,
}

#[derive(Default)]
struct Trackers {
    by_client: RefCell<HashMap<u64, Rc<Tracker>>>,
    tables_of: RefCell<HashMap<u64, Vec<Rc<Table>>>>,
    by_space: RefCell<HashMap<SpaceId, Rc<Table>>>,
    by_prefix: RefCell<ByPrefix<Table>>,
}

static TRACKERS: Global<Trackers> = Global::new();

impl Table {
    /// Those of the keys that a read here may return: in the shadow, production's can show through.
    pub fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        [self.space.prefix.bytes()]
            .into_iter()
            .chain(self.space.shadow.then(|| self.space.production.bytes()))
    }
}

#[inline]
pub fn is_in_use() -> bool {
    !TRACKERS.get().by_client.borrow().is_empty()
}

#[inline]
pub fn find(client: u64) -> Option<Rc<Tracker>> {
    TRACKERS.get().by_client.borrow().get(&client).cloned()
}

/// The namespace in which a connection has turned tracking on.
pub fn tracks_in(client: u64) -> Option<Rc<Space>> {
    find(client).map(|tracker| tracker.space.clone())
}

pub fn all() -> Vec<Rc<Tracker>> {
    TRACKERS.get().by_client.borrow().values().cloned().collect()
}

pub fn add(tracker: Rc<Tracker>) {
    TRACKERS.get().by_client.borrow_mut().insert(tracker.connection.id, tracker);
}

pub fn tables() -> Vec<Rc<Table>> {
    TRACKERS.get().by_space.borrow().values().cloned().collect()
}

/// Each table that may know this stored key, with the logical name there.
#[inline]
pub fn tables_around(stored: &[u8]) -> SmallVec<[(Rc<Table>, &[u8]); 2]> {
    let by_prefix = TRACKERS.get().by_prefix.borrow();
    by_prefix
        .around(stored)
        .map(|(table, rest)| (table.clone(), &stored[stored.len() - rest.len()..]))
        .collect()
}

/// The table of a namespace, which then lasts as long as this client tracks.
pub fn table_for(space: &Rc<Space>, client: u64) -> Rc<Table> {
    let trackers = TRACKERS.get();
    let mut by_space = trackers.by_space.borrow_mut();
    let table = by_space.entry(space.id).or_insert_with(|| {
        let table = Rc::new(Table {
            space: space.clone(),
            keys: RefCell::default(),
            broadcasts: RefCell::default(),
            clients: RefCell::default(),
        });
        table.prefixes().for_each(|prefix| trackers.by_prefix.borrow_mut().insert(prefix, table.clone()));
        table
    });
    if table.clients.borrow_mut().insert(client) {
        trackers.tables_of.borrow_mut().entry(client).or_default().push(table.clone());
    }
    table.clone()
}

/// Its keys stay in the tables until they change or grow old, as they do in the server's.
pub fn forget(client: u64) {
    let trackers = TRACKERS.get();
    let Some(tracker) = trackers.by_client.borrow_mut().remove(&client) else { return };
    for table in trackers.tables_of.borrow_mut().remove(&client).unwrap_or_default() {
        tracker
            .options
            .borrow()
            .prefixes
            .iter()
            .for_each(|prefix| table.broadcasts.borrow_mut().leave(prefix, client));
        table.clients.borrow_mut().remove(&client);
        if table.clients.borrow().is_empty() {
            trackers.by_space.borrow_mut().remove(&table.space.id);
            table.prefixes().for_each(|prefix| trackers.by_prefix.borrow_mut().remove(prefix, &table));
        }
    }
}

/// Its share of the shadow's tables, if it tracks there.
pub fn shadow_bytes(client: u64) -> Option<u64> {
    let tables_of = TRACKERS.get().tables_of.borrow();
    let share = |table: &Rc<Table>| (table.keys.borrow().bytes() / table.clients.borrow().len()) as u64;
    tables_of
        .get(&client)?
        .iter()
        .filter(|table| table.space.shadow)
        .map(share)
        .reduce(|one, other| one + other)
}

/// A client empties its cache when it loses its connection.
pub fn close(client: u64) {
    forget(client);
    Ctx::background().close_client(client);
}

pub fn close_all() {
    all().iter().for_each(|tracker| close(tracker.connection.id));
}

/// As `INFO` counts them.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub clients: u64,
    pub keys: u64,
    pub prefixes: u64,
}

/// Of one namespace, or of all.
pub fn figures(space: Option<&Space>) -> Figures {
    let own = |space: &Space| TRACKERS.get().by_space.borrow().get(&space.id).cloned().into_iter().collect();
    space.map_or_else(tables, own).iter().fold(Figures::default(), |sum, table| Figures {
        clients: sum.clients + table.clients.borrow().len() as u64,
        keys: sum.keys + table.keys.borrow().count() as u64,
        prefixes: sum.prefixes + table.broadcasts.borrow().count() as u64,
    })
}
