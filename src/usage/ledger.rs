//! All accounts, kept in step with the keyspace by its events.
//!
//! Listening costs every client a little for each key that is made, removed or given a TTL, so it
//! starts only with the first tenant or the first use of the shadow.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::account::{Account, Trust};
use super::counts::Counts;
use super::{Limits, Touch, expiry, survey};
use crate::host::{Arg, Ctx, Event, Global, KeyEvents, KeyListener, State};
use crate::keyspace;
use crate::namespace::{Prefix, Stored};
use crate::settings;

/// A tenant's two accounts.
#[derive(Clone)]
pub struct Books {
    pub live: Rc<Account>,
    pub shadow: Rc<Account>,
}

#[derive(Default)]
struct Ledger {
    tenants: RefCell<HashMap<Box<[u8]>, Books>>,
    /// Everything under the shadow prefix. Set when listening starts.
    shadow: OnceCell<Rc<Account>>,
    /// The size of each database by the events. Where the real one differs, an event was missing.
    sizes: RefCell<Counts>,
    events: Cell<u64>,
    was_replica: Cell<bool>,
}

static LEDGER: Global<Ledger> = Global::new();

fn new_account(prefix: Prefix) -> Rc<Account> {
    let account = Account::new(prefix);
    if LEDGER.get().sizes.borrow().total() > 0 {
        account.trust.set(Trust::Doubted);
        survey::hurry();
    }
    Rc::new(account)
}

/// The account of all shadow data.
#[inline(always)]
pub fn shadow_total() -> &'static Rc<Account> {
    shadow_total_if_counted().unwrap_or_else(start_counting)
}

#[cold]
fn start_counting() -> &'static Rc<Account> {
    let ledger = LEDGER.get();
    ledger.shadow.get_or_init(|| {
        ledger.sizes.replace(keyspace::databases().into());
        let classes =
            KeyEvents::NEW | KeyEvents::GENERIC | KeyEvents::EXPIRED | KeyEvents::EVICTED | KeyEvents::LOADED;
        Ctx::background().listen_to_keys::<Ledger>(classes);
        let account = new_account(settings::layout().shadow().clone());
        apply_budget(&account);
        account
    })
}

#[inline]
pub fn shadow_total_if_counted() -> Option<&'static Rc<Account>> {
    LEDGER.get().shadow.get()
}

fn apply_budget(total: &Account) {
    let maxmemory = (settings::get().shadow_maxmemory.get() as u64).min(1 << 56);
    total.set_limits(Limits { maxmemory, ..Limits::default() }, true);
}

/// Opens a tenant's accounts if it has none, and sets their limits.
pub fn open(tenant: &str, prefix: Prefix, limits: Limits) {
    let shadow_prefix = &shadow_total().prefix;
    let books = books(tenant.as_bytes()).unwrap_or_else(|| Books {
        shadow: new_account(shadow_prefix.around(&prefix)),
        live: new_account(prefix),
    });
    books.live.set_limits(limits, false);
    books.shadow.set_limits(limits, false);
    LEDGER.get().tenants.borrow_mut().insert(tenant.as_bytes().into(), books);
}

pub fn close(tenant: &str) {
    LEDGER.get().tenants.borrow_mut().remove(tenant.as_bytes());
}

pub fn books(tenant: &[u8]) -> Option<Books> {
    LEDGER.get().tenants.borrow().get(tenant).cloned()
}

pub(super) fn for_each_account(mut visit: impl FnMut(&Rc<Account>)) {
    let ledger = LEDGER.get();
    ledger.shadow.get().map(&mut visit);
    for books in ledger.tenants.borrow().values() {
        visit(&books.live);
        visit(&books.shadow);
    }
}

/// Visits the accounts that hold this key: a tenant's, the shadow's, or both.
#[inline]
pub fn for_each_owner(key: Stored, mut visit: impl FnMut(&Account)) {
    let ledger = LEDGER.get();
    let Some(shadow) = ledger.shadow.get() else { return };
    let in_shadow = shadow.prefix.strip(key).inspect(|_| visit(shadow));
    let tenants = ledger.tenants.borrow();
    let name = settings::layout().name_in(in_shadow.map_or(key, |inner| Stored(inner.0)));
    if let Some(books) = name.and_then(|name| tenants.get(name)) {
        let account = if in_shadow.is_some() { &books.shadow } else { &books.live };
        if account.prefix.strip(key).is_some() {
            visit(account);
        }
    }
}

/// A number that changes when a tenant or the shadow does anything.
pub(super) fn activity() -> u64 {
    let mut sum = LEDGER.get().events.get();
    for_each_account(|account| sum = sum.wrapping_add(account.commands.get()));
    sum
}

impl KeyListener for Ledger {
    fn on_key_event(ctx: Ctx, _class: KeyEvents, event: &[u8], key: Arg) {
        let ledger = LEDGER.get();
        let exists = match event {
            b"new" | b"loaded" => true,
            b"del" | b"expired" | b"evicted" | b"rename_from" | b"move_from" => false,
            b"rename_to" | b"copy_to" | b"move_to" | b"restore" => return on_arrival(ctx, key),
            b"expire" => return expiry::on_new_deadline(ctx, key),
            _ => return,
        };
        let (db, name) = (ctx.database(), key.bytes());
        ledger.sizes.borrow_mut().add(db, if exists { 1 } else { -1 });
        for_each_owner(Stored(name), |account| {
            ledger.events.update(|events| events + 1);
            account.count(db, name, exists);
        });
        if exists {
            expiry::on_new_key(ctx, key);
        }
    }
}

/// A whole value came under this name. If it replaced one, the server told us of the new key and
/// not of the old one, which shows in the size of the database.
fn on_arrival(ctx: Ctx, key: Arg) {
    let (db, sizes) = (ctx.database(), &LEDGER.get().sizes);
    let replaced = -i64::from(sizes.borrow().of(db) == ctx.database_size() + 1);
    sizes.borrow_mut().add(db, replaced);
    for_each_owner(Stored(key.bytes()), |account| {
        account.counts.borrow_mut().add(db, replaced);
        account.touch(db, (key, key.bytes()), Touch::UNKNOWN, || None);
    });
}

/// Other modules and slot migrations add and remove keys without an event. Then all counts are in doubt.
pub(super) fn check_for_drift() {
    let (sizes, real) = (&LEDGER.get().sizes, keyspace::databases());
    if sizes.borrow().sorted() != real {
        sizes.replace(real.into());
        for_each_account(|account| account.trust.set(Trust::Doubted));
        survey::hurry_within_budget();
    }
}

fn renumber(new_number: impl Fn(i32) -> Option<i32>) {
    LEDGER.get().sizes.borrow_mut().renumber(&new_number);
    for_each_account(|account| account.renumber(&new_number));
    survey::start_over();
}

pub fn on_server_event(event: &Event) {
    let Some(total) = shadow_total_if_counted() else { return };
    match *event {
        Event::Tick => {
            check_for_drift();
            // A replica's writes have not passed the gauges.
            let is_replica = Ctx::background().state().contains(State::REPLICA);
            if LEDGER.get().was_replica.replace(is_replica) && !is_replica {
                for_each_account(|account| account.remeasure());
            }
            let mut gauged = Vec::new();
            for_each_account(|account| {
                if account.gauge.borrow().as_ref().is_some_and(|gauge| gauge.must_settle(0)) {
                    gauged.push(account.clone());
                }
            });
            gauged.iter().for_each(|account| account.settle());
            survey::tick();
        }
        Event::Flushed(flushed) => renumber(|db| flushed.filter(|&flushed| flushed != db).map(|_| db)),
        Event::Swapped(a, b) => renumber(|db| {
            Some(if db == a {
                b
            } else if db == b {
                a
            } else {
                db
            })
        }),
        Event::LoadingStarted => {
            renumber(|_| None);
            for_each_account(|account| account.remeasure());
        }
        Event::Configured(b"ns.shadow-maxmemory") => apply_budget(total),
        _ => {}
    }
}
