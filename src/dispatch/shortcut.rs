//! What the filter found out about the caller of one command mostly holds for its next, and is kept here.

use std::cell::{Cell, RefCell};

use super::catalogue::Commands;
use super::connection::Visit;
use super::{confine, refusal};
use crate::host::{Global, Intercepted};
use crate::rewrite::{Entry, Request, Route};
use crate::tenants;

/// Ids count up, so connections that are open at the same time rarely share a slot.
const SLOTS: usize = 1024;

#[derive(Default)]
struct Recent {
    /// `None` if the rest is out of date.
    commands: Cell<Option<&'static Commands>>,
    client: Cell<u64>,
    epoch: Cell<u64>,
    confined: Cell<bool>,
    /// Where its last command ran, if in a namespace.
    visit: RefCell<Option<Visit>>,
}

struct Table {
    resets: Cell<u64>,
    slots: [Recent; SLOTS],
}

impl Default for Table {
    fn default() -> Self {
        Self { resets: Cell::new(0), slots: std::array::from_fn(|_| Recent::default()) }
    }
}

static TABLE: Global<Table> = Global::new();

/// A client's slot, and the epoch that an entry must have.
#[inline(always)]
fn slot_of(client: u64) -> (&'static Recent, u64) {
    let table = TABLE.get();
    (&table.slots[client as usize % SLOTS], table.resets.get() + tenants::generation())
}

pub fn remember(commands: &'static Commands, client: u64, confined: bool, visit: Option<Visit>) {
    let (recent, epoch) = slot_of(client);
    // Taken, if we are within a visit and its look at a key has made another module call a command.
    let Ok(mut last) = recent.visit.try_borrow_mut() else { return };
    *last = visit;
    recent.commands.set(Some(commands));
    recent.client.set(client);
    recent.epoch.set(epoch);
    recent.confined.set(confined);
}

#[inline]
pub fn forget(client: u64) {
    let (recent, _) = slot_of(client);
    recent.commands.set(None);
    if let Ok(mut visit) = recent.visit.try_borrow_mut() {
        *visit = None;
    }
}

#[inline]
pub fn forget_all() {
    TABLE.get().resets.update(|resets| resets + 1);
}

/// Does all that a routine command of a known client needs. For any other it does nothing, and returns false.
#[inline(always)]
pub fn take(command: &mut Intercepted) -> bool {
    let Some(client) = command.client_id() else { return false };
    let (recent, epoch) = slot_of(client);
    let Some(commands) = recent.commands.get() else { return false };
    if client != recent.client.get() || epoch != recent.epoch.get() {
        return false;
    }
    commands.catalogue.find(command.name().bytes()).is_some_and(|entry| {
        (entry.inert && !recent.confined.get()) || visit_again(command, commands, entry, recent)
    })
}

#[inline(never)]
fn visit_again(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Entry<'static>,
    recent: &Recent,
) -> bool {
    let Some(visit) = &mut *recent.visit.borrow_mut() else { return false };
    if visit.session.has_filtered(command) {
        return true;
    }
    let request = if entry.spec.is_routine && (entry.explicit || recent.confined.get()) {
        Some((entry.spec, Route { explicit: entry.explicit, ..Route::default() }))
            .filter(|&(_, route)| visit.is_for(route, command))
    } else {
        unwrap_for(visit, command, commands, entry).map(|request| (request.spec, request.route))
    };
    let Some((spec, route)) = request else { return false };
    if let Err(error) = visit.serve(command, commands, spec, route.explicit) {
        refusal::refuse(command, Some(&visit.session), &error);
    }
    visit.session.note_filtered(command, commands);
    true
}

/// Takes the wrappers off a routine command, if they lead to this visit's namespace.
#[inline]
fn unwrap_for(
    visit: &Visit,
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Entry<'static>,
) -> Option<Request<'static>> {
    let request = commands.catalogue.request(Some(entry), command).ok()?;
    if request.start == 0 || !request.spec.is_routine || !visit.is_for(request.route, command) {
        return None;
    }
    confine::unwrap(command, request.start);
    Some(request)
}
