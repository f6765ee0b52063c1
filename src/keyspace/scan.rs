//! A scan of the whole server: its own `SCAN`, a few hundred keys at a time.

use std::cell::Cell;

use crate::error::Result;
use crate::host::{Ctx, Global, Reply};
use crate::tasks::{self, Job};

/// Keys to look at between two glances at the clock.
const STEP: u64 = 256;

/// Changes when a cursor may have lost its meaning.
static EPOCH: Global<Cell<u64>> = Global::new();

pub fn epoch() -> u64 {
    EPOCH.get().get()
}

/// Databases were swapped, flushed or loaded anew, so running scans start over.
pub fn databases_changed() {
    EPOCH.get().set(epoch() + 1);
}

/// The number and size of each database that holds keys.
pub fn databases() -> Vec<(i32, u64)> {
    (0..)
        .map_while(|db| Some((db, Ctx::on_database(db)?.database_size())))
        .filter(|&(_, size)| size > 0)
        .collect()
}

#[derive(Clone, Copy)]
pub enum Databases {
    One(i32),
    All,
}

/// One call of `SCAN`: the next cursor, and the keys. `None` if there is no such database.
pub fn scan_step(db: i32, cursor: u64, pattern: &[u8], count: u64) -> Result<Option<(u64, Batch)>> {
    let Some(ctx) = Ctx::on_database(db) else { return Ok(None) };
    let (cursor, count) = (cursor.to_string(), count.to_string());
    let reply = ctx.call(c"SCAN", &[cursor.as_bytes(), b"MATCH", pattern, b"COUNT", count.as_bytes()])?;
    let next = reply.get().item(0).and_then(|next| btoi::btou(next.bytes()).ok()).unwrap_or(0);
    Ok(Some((next, Batch { db, reply })))
}

/// Keys of one database, valid until the next `await`. A key may come twice.
pub struct Batch {
    pub db: i32,
    reply: Reply<'static>,
}

impl Batch {
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.reply.get().item(1).into_iter().flat_map(|list| list.items()).map(|name| name.bytes())
    }
}

pub struct Scan {
    job: Job,
    pattern: Vec<u8>,
    scope: Databases,
    /// Databases still to do, the current one last.
    remaining: Vec<i32>,
    cursor: u64,
    epoch: Option<u64>,
    /// The caller changes the keys of each batch, so one comes only while that is allowed.
    pub writes: bool,
}

impl Scan {
    /// `kind` names the job in `NS.JOBS`.
    pub fn new(kind: &'static str, scope: Databases, pattern: &[u8]) -> Self {
        let job = Job::start(kind, pattern);
        Self {
            job,
            pattern: pattern.to_vec(),
            scope,
            remaining: Vec::new(),
            cursor: 0,
            epoch: None,
            writes: false,
        }
    }

    fn restart(&mut self) {
        let todo = match self.scope {
            Databases::One(db) => {
                Ctx::on_database(db).map(|ctx| (db, ctx.database_size())).into_iter().collect()
            }
            Databases::All => databases(),
        };
        self.remaining = todo.iter().rev().map(|&(db, _)| db).collect();
        self.job.progress.total.set(todo.iter().map(|&(_, size)| size).sum());
        self.job.progress.scanned.set(0);
        self.cursor = 0;
        self.epoch = Some(epoch());
    }

    /// The next batch, which may be empty; `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        tasks::breathe().await;
        if self.writes {
            tasks::until_writable().await?;
        }
        self.step()
    }

    /// The same, at once.
    pub fn step(&mut self) -> Result<Option<Batch>> {
        if self.epoch != Some(epoch()) {
            self.restart();
        }
        let Some(&db) = self.remaining.last() else { return Ok(None) };
        let Some((cursor, batch)) = scan_step(db, self.cursor, &self.pattern, STEP)? else { return Ok(None) };
        self.cursor = cursor;
        if cursor == 0 {
            self.remaining.pop();
        }
        self.job.progress.advance(STEP, batch.names().count() as u64);
        Ok(Some(batch))
    }
}
