//! The scan that every job uses: the server's own `SCAN`, a few hundred keys at a time.

use std::cell::Cell;
use std::time::Duration;

use crate::error::Result;
use crate::host::{CallFlags, Ctx, Global, Reply, Str};
use crate::tasks::{self, Job};

/// Keys to look at between two glances at the clock.
const STEP: u64 = 256;

/// Changes when a cursor may have lost its meaning.
static EPOCH: Global<Cell<u64>> = Global::new();

fn epoch() -> u64 {
    EPOCH.get().get()
}

/// Databases were swapped or loaded anew, so running scans start over.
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

/// One call of `SCAN`: the next cursor, and the reply whose second element lists the names.
pub(super) fn step<'c>(
    ctx: Ctx<'c>,
    cursor: &[u8],
    pattern: &Str,
    count: u64,
    options: &[Str],
) -> Result<(Vec<u8>, Reply<'c>)> {
    let own = [Str::new(cursor), Str::new(b"MATCH"), Str::new(b"COUNT"), Str::from_int(count as i64)];
    let mut args = vec![own[0].arg(), own[1].arg(), pattern.arg(), own[2].arg(), own[3].arg()];
    args.extend(Str::as_args(options));
    let reply = ctx.call_with(c"SCAN", CallFlags::empty(), &args).ok()?;
    Ok((reply.get().item(0).map_or(b"0".as_slice(), |next| next.bytes()).to_vec(), reply))
}

pub(super) fn names<'r>(reply: &'r Reply) -> impl Iterator<Item = &'r [u8]> {
    reply.get().item(1).into_iter().flat_map(|list| list.items()).map(|name| name.bytes())
}

pub(super) fn count_names(reply: &Reply) -> u64 {
    reply.get().item(1).map_or(0, |list| list.count()) as u64
}

/// Keys of one database, valid until the next `await`. A key may come twice.
pub struct Batch {
    pub db: i32,
    reply: Reply<'static>,
}

impl Batch {
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        names(&self.reply)
    }

    /// The background context, on this batch's database.
    pub fn ctx(&self) -> Ctx<'static> {
        Ctx::on_database(self.db).expect("the database was scanned")
    }
}

pub struct Scan {
    job: Job,
    pattern: Str,
    scope: Databases,
    /// Databases still to do, the current one last.
    remaining: Vec<i32>,
    cursor: Vec<u8>,
    epoch: Option<u64>,
    /// Between two slices, on top of the usual gap.
    pub rest: Duration,
    /// The caller changes the keys of each batch, so one comes only while that is allowed.
    pub writes: bool,
}

impl Scan {
    /// `kind` names the job in `NS.JOBS`.
    pub fn new(kind: &'static str, scope: Databases, pattern: &[u8]) -> Self {
        let job = Job::start(kind, pattern);
        Self {
            job,
            pattern: Str::new(pattern),
            scope,
            remaining: Vec::new(),
            cursor: Vec::new(),
            epoch: None,
            rest: Duration::ZERO,
            writes: false,
        }
    }

    /// Starts in the middle of the first database, and so skips part of it.
    pub(super) fn starting_at(mut self, cursor: u64) -> Self {
        self.restart();
        self.cursor = cursor.to_string().into();
        self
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
        self.cursor = b"0".into();
        self.epoch = Some(epoch());
    }

    /// The next batch, which may be empty; `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if !self.rest.is_zero() && tasks::slice_is_over() {
            tasks::sleep(self.rest).await;
        }
        tasks::breathe().await;
        if self.writes {
            tasks::until_writable().await?;
        }
        if self.epoch != Some(epoch()) {
            self.restart();
        }
        let Some((db, ctx)) = self.remaining.last().and_then(|&db| Some((db, Ctx::on_database(db)?))) else {
            return Ok(None);
        };
        let reply;
        (self.cursor, reply) = step(ctx, &self.cursor, &self.pattern, STEP, &[])?;
        if self.cursor == b"0" {
            self.remaining.pop();
        }
        let progress = &self.job.progress;
        progress.scanned.update(|scanned| scanned + STEP);
        progress.matched.update(|matched| matched + count_names(&reply));
        Ok(Some(Batch { db, reply }))
    }
}
