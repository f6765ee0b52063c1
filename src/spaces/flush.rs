//! Removing all keys of a namespace at one moment: `FLUSHDB`, `PURGE` and the deletion of a tenant.
//!
//! A flush takes the names away from the index at once, and removes their keys in slices. Until it is
//! done, a key that the index does not name is doomed, and a command that mentions one removes it first.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::foreign::is_foreign;
use super::space::Space;
use super::table::{self, route};
use super::{awaited, changes, ledger};
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Event, Global, KeyState, State, Str};
use crate::keyspace::{self, Coverage, Databases, Drain, scan_step};
use crate::rewrite::is_word;
use crate::tasks::{self, Job};
use crate::usage::{self, cpu};

const CUT_SHORT: Error = Error::fixed("ERR the namespace was deleted during the flush");
const RELOADED: Error = Error::fixed("ERR the data was loaded anew during the flush; flush again");

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Removed {
    pub deleted: u64,
    pub skipped: u64,
    /// In a dry run, those of the skipped keys that have no TTL.
    pub lasting: u64,
}

impl std::iter::Sum for Removed {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            deleted: a.deleted + b.deleted,
            skipped: a.skipped + b.skipped,
            lasting: a.lasting + b.lasting,
        })
    }
}

/// What is left of the flushes of one namespace in one database. Further ones join it.
struct Flush {
    space: Rc<Space>,
    db: Cell<i32>,
    names: RefCell<Vec<Drain>>,
    /// The cursor of a scan, where the index did not name every key.
    scan: Cell<Option<u64>>,
    removed: Cell<Removed>,
    outcome: RefCell<Option<Result<()>>>,
    job: RefCell<Option<Job>>,
}

#[derive(Default)]
struct Flushes {
    pending: RefCell<Vec<Rc<Flush>>>,
    is_driven: Cell<bool>,
    /// In the last round of the event loop.
    was_paused: Cell<bool>,
    listener: Cell<Option<fn(&Space)>>,
}

static FLUSHES: Global<Flushes> = Global::new();

#[inline(always)]
pub fn is_pending() -> bool {
    !FLUSHES.get().pending.borrow().is_empty()
}

impl Flush {
    /// Whether it has yet to get to this key of its namespace, if there is one.
    fn awaits(&self, key: &[u8]) -> bool {
        !self.space.account.index().contains(self.db.get(), self.space.logical(key))
    }

    fn remove(&self, key: Arg) {
        let (db, mut removed) = (self.db.get(), self.removed.get());
        let Some(ctx) = Ctx::on_database(db).filter(|_| self.awaits(key.bytes())) else { return };
        if cluster::is_arriving(key.bytes()) {
            ctx.peek(key).inspect(|_| self.space.account.add_key(db, key.bytes()));
        } else if self.space.shadow && ctx.peek(key).is_some_and(|state| is_foreign(db, key.bytes(), state)) {
            removed.skipped += 1;
            self.space.account.add_key(db, key.bytes());
        } else if ledger::remove_key(ctx, key) {
            removed.deleted += 1;
        } else if usage::measure(ctx, key) != Some(0) {
            ctx.expire_if_due(key);
        }
        self.removed.set(removed);
    }

    /// Removes a few keys. False if there are no more.
    fn step(&self) -> Result<bool> {
        let (mut keys, mut buffer, prefix) = (Vec::new(), Vec::new(), &self.space.prefix);
        let mut scanned = 0;
        let drain = self.names.borrow_mut().pop();
        if let Some(mut drain) = drain {
            if drain.take_some(|name| keys.push(self.space.stored(name, &mut buffer))) {
                self.names.borrow_mut().push(drain);
            }
        } else if let Some(cursor) = self.scan.take() {
            scanned = 256;
            if let Some((next, batch)) = scan_step(self.db.get(), cursor, &prefix.pattern(b"*"), scanned)? {
                self.scan.set((next != 0).then_some(next));
                keys.extend(batch.names().filter(|key| table::holds(&self.space, key)).map(Str::new));
            }
        } else {
            return Ok(false);
        }
        keys.iter().for_each(|key| self.remove(key.arg()));
        if let Some(job) = &*self.job.borrow() {
            job.progress.advance(scanned.max(keys.len() as u64), keys.len() as u64);
        }
        Ok(true)
    }

    fn end(self: &Rc<Self>, outcome: Result<()>) {
        FLUSHES.get().pending.borrow_mut().retain(|other| !Rc::ptr_eq(other, self));
        self.space.account.index_mut().unpin(self.db.get());
        if outcome.is_err() {
            ledger::cover(&self.space, Coverage::Partial);
            self.space.account.remeasure();
        }
        self.job.take();
        self.outcome.replace(Some(outcome));
    }

    fn finish(self: &Rc<Self>) {
        while self.outcome.borrow().is_none() {
            self.step_or_end(Ok(()));
        }
    }

    fn step_or_end(self: &Rc<Self>, allowed: Result<()>) {
        match allowed.and_then(|()| self.step()) {
            Ok(true) => {}
            outcome => self.end(outcome.map(drop)),
        }
    }

    /// One step, as soon as writes are allowed.
    async fn advance(self: &Rc<Self>) {
        tasks::breathe().await;
        let allowed = tasks::until_writable().await;
        if self.outcome.borrow().is_none() {
            self.step_or_end(allowed);
        }
    }
}

/// The flushes that have yet to get to this key, in any database.
fn awaiting(key: &[u8]) -> Vec<Rc<Flush>> {
    let route = route(key);
    let awaits =
        |flush: &&Rc<Flush>| route.spaces().any(|space| space.id == flush.space.id) && flush.awaits(key);
    FLUSHES.get().pending.borrow().iter().filter(awaits).cloned().collect()
}

/// Whether a key that exists has been flushed, and is only waiting for its turn.
#[inline]
pub(super) fn is_doomed(db: i32, key: &[u8], state: KeyState) -> bool {
    is_pending()
        && awaiting(key)
            .iter()
            .any(|flush| flush.db.get() == db && !(flush.space.shadow && is_foreign(db, key, state)))
}

/// A command is about to run with this argument. If that is the name of a doomed key, it goes now.
/// Removing one early never does harm, so neither its role nor its database matters.
pub fn touch(argument: Arg) {
    let flushes = awaiting(argument.bytes());
    if !flushes.is_empty() && may_remove() {
        flushes.iter().for_each(|flush| flush.remove(argument));
        host::memory::propagate();
    }
}

/// The server is about to run this command. One that writes a snapshot while all wait gets none of the old keys.
pub fn before_command(name: &[u8]) {
    if ["save", "shutdown", "debug"].iter().any(|word| is_word(name, word)) {
        finish_all();
    }
}

fn finish_all() {
    if may_remove() && !host::script_is_running() {
        let pending = FLUSHES.get().pending.borrow().clone();
        pending.iter().for_each(Flush::finish);
        host::memory::propagate();
    }
}

fn may_remove() -> bool {
    !host::is_paused() && !Ctx::background().state().contains(State::REPLICA)
}

/// `SORT` is about to read keys that no argument names, so the namespace's flush has to end first.
pub fn finish(space: &Space) {
    let pending = FLUSHES.get().pending.borrow().clone();
    let concerns = |flush: &&Rc<Flush>| flush.space.id == space.id || (space.shadow && flush.space.shadow);
    if may_remove() && !cluster::in_cluster() {
        pending.iter().filter(concerns).for_each(Flush::finish);
    }
}

/// The namespace is about to go, and with it the index that tells the old keys from the new.
pub(super) fn end_with(space: &Space) {
    let pending = FLUSHES.get().pending.borrow().clone();
    for flush in pending.iter().filter(|flush| flush.space.id == space.id) {
        if may_remove() { flush.finish() } else { flush.end(Err(CUT_SHORT)) }
    }
}

/// An ordinary user's write is held back by a pause, in which no key can be removed. It will not pass
/// the filter again, so its key is left as it is.
pub fn spare(key: Arg) {
    for flush in awaiting(key.bytes()) {
        if Ctx::on_database(flush.db.get()).is_some_and(|ctx| ctx.peek(key).is_some()) {
            flush.space.account.add_key(flush.db.get(), key.bytes());
        }
    }
}

fn begin(space: &Rc<Space>, db: i32, kind: &'static str) -> Rc<Flush> {
    let pending = &FLUSHES.get().pending;
    let running =
        pending.borrow().iter().find(|flush| flush.space.id == space.id && flush.db.get() == db).cloned();
    let flush = running.unwrap_or_else(|| {
        let flush = Rc::new(Flush {
            space: space.clone(),
            db: Cell::new(db),
            names: RefCell::default(),
            scan: Cell::new(None),
            removed: Cell::default(),
            outcome: RefCell::default(),
            job: RefCell::new(Some(Job::start(kind, &space.prefix.pattern(b"*")))),
        });
        pending.borrow_mut().push(flush.clone());
        flush
    });
    let names = space.account.index_mut().take(db);
    let size = || Ctx::on_database(db).map_or(0, Ctx::database_size);
    let more = names.as_ref().map_or_else(size, |names| names.len());
    flush.job.borrow().as_ref().inspect(|job| job.progress.total.update(|total| total + more));
    match names {
        Some(names) => flush.names.borrow_mut().push(names.into()),
        None => flush.scan.set(Some(0)),
    }
    space.account.renumber_gauge(|other| (other != db).then_some(other));
    space.upkeep.search.take();
    flush
}

/// A flush that has taken effect. It goes on to its end whether or not anyone waits.
pub struct Flushing(Vec<Rc<Flush>>);

/// Has `listener` told of each flush as it takes effect: its keys go without events.
pub fn listen(listener: fn(&Space)) {
    FLUSHES.get().listener.set(Some(listener));
}

/// `kind` names the job in `NS.JOBS`. Not while the server is paused.
pub fn start(space: &Rc<Space>, scope: Databases, kind: &'static str) -> Result<Flushing> {
    if Ctx::background().state().contains(State::READ_ONLY) {
        return Err(Error::READ_ONLY);
    }
    let databases = match scope {
        Databases::One(db) => ledger::check_size(db).then_some(db).into_iter().collect(),
        Databases::All => {
            ledger::check_sizes();
            keyspace::databases().into_iter().map(|(db, _)| db).collect::<Vec<_>>()
        }
    };
    let flushing = Flushing(databases.into_iter().map(|db| begin(space, db, kind)).collect());
    changes::note_flush(space);
    FLUSHES.get().listener.get().inspect(|listener| listener(space));
    awaited::for_each(|key| awaiting(key.bytes()).iter().for_each(|flush| flush.remove(key)));
    // The writes that a pause has held back behind this one will not pass the filter again. And on a
    // replica no job goes on.
    if FLUSHES.get().was_paused.get() || Ctx::background().state().contains(State::REPLICA) {
        flushing.0.iter().for_each(Flush::finish);
    }
    Ok(flushing)
}

impl Flushing {
    /// Waits until the keys are gone from the server's memory, and so from its replicas and its AOF.
    pub async fn done(self) -> Result<Removed> {
        for flush in &self.0 {
            while flush.outcome.borrow().is_none() {
                flush.advance().await;
            }
        }
        self.0.iter().try_for_each(|flush| flush.outcome.borrow().clone().unwrap_or(Ok(())))?;
        Ok(self.0.iter().map(|flush| flush.removed.get()).sum())
    }
}

/// Flushes these namespaces in every database, once writes are allowed.
pub async fn remove_all(spaces: &[Rc<Space>], kind: &'static str) -> Result<Removed> {
    tasks::until(Duration::from_millis(10), || !FLUSHES.get().was_paused.get() && !host::is_paused()).await;
    let mut all = Vec::new();
    for space in spaces {
        all.extend(start(space, Databases::All, kind)?.0);
    }
    Flushing(all).done().await
}

/// Before the ledger renumbers the indexes.
pub(super) fn on_server_event(event: &Event) {
    let flushes = FLUSHES.get();
    if matches!(event, Event::BeforeSleep) {
        flushes.was_paused.set(host::is_paused());
    }
    if !is_pending() {
        return;
    }
    if let Some(new_number) = ledger::renumbering(event) {
        let pending = flushes.pending.borrow().clone();
        for flush in pending {
            match new_number(flush.db.get()) {
                Some(db) => flush.db.set(db),
                // No flush of the server runs in a pause, so this is a reload, which brings the keys back.
                None if host::is_paused() => flush.end(Err(RELOADED)),
                None => flush.end(Ok(())),
            }
        }
    }
    // The keys of a slot that has been handed over would be out of reach.
    if matches!(event, Event::BeforeSleep) && cluster::is_exporting() {
        finish_all();
    }
    if matches!(event, Event::BeforeSleep) && !flushes.is_driven.replace(true) {
        tasks::spawn(async {
            let next = || fastrand::choice(flushes.pending.borrow().iter()).cloned();
            while let Some(flush) = next() {
                cpu::metered(flush.space.cpu.clone(), flush.advance()).await;
            }
            flushes.is_driven.set(false);
        });
    }
}
