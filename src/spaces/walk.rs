//! Going through the keys of one namespace: by its index, or where that is not whole, by the server's `SCAN`.

use std::rc::Rc;

use super::space::Space;
use super::{census, flush, ledger, table};
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, KeyState, State, Str};
use crate::keyspace::{self, Coverage, Databases, Names, is_before, scan_step};
use crate::namespace::matches;
use crate::tasks::{self, Job};
use crate::{cluster, usage};

const SWAPPED: Error = Error::fixed("ERR a database was swapped, flushed or loaded meanwhile; try again");

/// Keys of the server that one page looks at, where there is no index.
const SCAN_STEP: u64 = 64;

/// A place in a walk, and `SCAN`'s cursor. An odd one is the index's, and an even one the server's.
/// A walk starts and ends at 0.
pub(super) type Cursor = u64;

/// Within a cluster's transaction or script, the server looks for every key in one slot.
pub(super) fn sees_all_keys() -> bool {
    !cluster::in_cluster() || !Ctx::background().state().intersects(State::IN_SCRIPT | State::IN_TRANSACTION)
}

fn is_indexed(space: &Space, db: i32) -> bool {
    space.account.index().coverage_of(db) == Coverage::Whole && sees_all_keys()
}

/// Adds the next few stored names that match `pattern` to `keys`, unchecked. Returns the next cursor,
/// and how many names it has looked at.
pub(super) fn page(
    space: &Space,
    db: i32,
    cursor: Cursor,
    pattern: &[u8],
    keys: &mut Vec<Str>,
) -> Result<(Cursor, u64)> {
    let is_index_cursor = cursor & 1 == 1;
    if (cursor == 0 || is_index_cursor) && is_indexed(space, db) {
        let (mut buffer, mut examined) = (Vec::new(), 0);
        let next = space.account.index().page(db, (cursor >> 1) as u32, |name| {
            examined += 1;
            if matches(pattern, name) {
                keys.push(space.stored(name, &mut buffer));
            }
        });
        return Ok((if next == 0 { 0 } else { u64::from(next) << 1 | 1 }, examined));
    }
    // A walk that has lost its index starts over.
    let from = if is_index_cursor { 0 } else { cursor >> 1 };
    let Some((next, batch)) = scan_step(db, from, &space.prefix.pattern(pattern), SCAN_STEP)? else {
        return Ok((0, 0));
    };
    keys.extend(batch.names().filter(|key| table::holds(space, key)).map(Str::new));
    Ok((next << 1, SCAN_STEP))
}

/// What a name from a page holds, if it is a key still.
#[inline]
pub(super) fn check(db: i32, key: Arg) -> Option<KeyState> {
    if cluster::is_arriving(key.bytes()) {
        return None;
    }
    let Some(state) = Ctx::on_database(db)?.peek(key) else {
        bury(db, key);
        return None;
    };
    (!flush::is_doomed(db, key.bytes(), state)).then_some(state)
}

/// A key looks missing. It has expired, or has gone without an event, or is not to be seen from here.
#[cold]
pub(super) fn bury(db: i32, key: Arg) {
    let is_named = || {
        let names = |space: Rc<Space>| space.account.index().contains(db, space.logical(key.bytes()));
        table::owners(key.bytes()).any(names)
    };
    if !sees_all_keys() || cluster::is_arriving(key.bytes()) {
        return;
    }
    Ctx::on_database(db).inspect(|ctx| ctx.expire_if_due(key));
    // A replica, or a paused server, keeps a key whose time is up, and may yet renew it.
    let may_keep_it = || host::is_paused() || Ctx::background().state().contains(State::REPLICA);
    let is_gone = || Ctx::on_database(db).and_then(|ctx| usage::measure(ctx, key)) == Some(0);
    if is_named() && (!may_keep_it() || is_gone()) {
        ledger::strike(db, key.bytes());
    }
}

/// The databases in which it may have keys, in order.
pub(super) fn databases(space: &Space) -> Vec<i32> {
    let index = space.account.index();
    match index.coverage() {
        Coverage::Whole => index.databases(),
        _ => keyspace::databases().into_iter().map(|(db, _)| db).collect(),
    }
}

/// Meets every key that the namespace holds from its start to its end, once.
pub struct Walk {
    space: Rc<Space>,
    scope: Databases,
    pattern: Vec<u8>,
    /// Databases still to do, the current one last; `None` before the first step.
    remaining: Option<Vec<i32>>,
    cursor: Cursor,
    /// Without an index: how far it had got with one, and the names since, for a scan may repeat them.
    passed: u32,
    seen: Option<Names>,
    epoch: u64,
    job: Job,
}

impl Walk {
    /// `kind` names the job in `NS.JOBS`, and `pattern` is a glob of logical names.
    pub fn new(kind: &'static str, space: &Rc<Space>, scope: Databases, pattern: &[u8]) -> Self {
        match scope {
            Databases::One(db) => _ = ledger::check_size(db),
            Databases::All => ledger::check_sizes(),
        }
        let job = Job::start(kind, &space.prefix.pattern(pattern));
        let (space, pattern, seen) = (space.clone(), pattern.to_vec(), Some(Names::default()));
        Self { space, scope, pattern, remaining: None, cursor: 0, passed: 0, seen, epoch: 0, job }
    }

    /// Where memory is too short for an index, it is too short to remember the names. A key then comes
    /// twice if the server's table shrinks meanwhile.
    pub(super) fn frugally(self) -> Self {
        Self { seen: None, ..self }
    }

    /// Shows `visit` the next few keys, each with its database and its stored name. False at the end.
    pub async fn next(&mut self, visit: impl FnMut(i32, Arg, KeyState)) -> Result<bool> {
        if self.remaining.is_none() {
            census::filled(&self.space).await?;
        }
        tasks::breathe().await;
        self.step(visit)
    }

    /// The same, at once.
    pub(super) fn step(&mut self, mut visit: impl FnMut(i32, Arg, KeyState)) -> Result<bool> {
        if self.remaining.is_none() {
            self.begin();
        } else if self.epoch != keyspace::epoch() {
            return Err(SWAPPED);
        }
        let Some(&db) = self.remaining.iter().flatten().last() else { return Ok(false) };
        let by_scan = !is_indexed(&self.space, db) || (self.cursor != 0 && self.cursor & 1 == 0);
        if by_scan && self.cursor & 1 == 1 {
            self.passed = (self.cursor >> 1) as u32;
        }
        let mut keys = Vec::new();
        let (next, count) = page(&self.space, db, self.cursor, &self.pattern, &mut keys)?;
        self.job.progress.advance(count, keys.len() as u64);
        for key in &keys {
            let name = self.space.logical(key.bytes());
            if (!by_scan
                || (!is_before(name, self.passed) && self.seen.as_mut().is_none_or(|seen| seen.insert(name))))
                && let Some(state) = check(db, key.arg())
            {
                visit(db, key.arg(), state);
            }
        }
        self.cursor = next;
        if next == 0 {
            self.passed = 0;
            ledger::release(self.seen.iter_mut().map(std::mem::take).collect());
            self.remaining.as_mut().and_then(Vec::pop);
        }
        Ok(self.remaining.as_ref().is_some_and(|remaining| !remaining.is_empty()))
    }

    fn begin(&mut self) {
        let mut todo = match self.scope {
            Databases::One(db) => vec![db],
            Databases::All => databases(&self.space),
        };
        let size = |&db: &i32| match is_indexed(&self.space, db) {
            true => self.space.account.index().count(db),
            false => Ctx::on_database(db).map_or(0, Ctx::database_size),
        };
        self.job.progress.total.set(todo.iter().map(size).sum());
        todo.reverse();
        (self.remaining, self.epoch) = (Some(todo), keyspace::epoch());
    }
}

/// Does a job with a walk in it, and again if the databases changed under it.
pub async fn steadily<T>(job: impl AsyncFn() -> Result<T>) -> Result<T> {
    loop {
        match job().await {
            Err(error) if error == SWAPPED => {}
            outcome => return outcome,
        }
    }
}
