//! Listing, flushing and measuring one namespace. The caller's permission has been checked.

use std::rc::Rc;

use super::clients;
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, State, Value};
use crate::keyspace::Databases;
use crate::rewrite::{Answer, is_word};
use crate::shadow::{self, readthrough};
use crate::spaces::{self, Space, flush, listing};
use crate::tasks::{Work, reply_when_done};
use crate::usage::Need;
use crate::usage::cpu::{self, Meter};

fn reply_at_its_cost(
    ctx: Ctx,
    meter: Rc<Meter>,
    work: impl Future<Output = Result<Value>> + 'static,
) -> Result<()> {
    reply_when_done(ctx, Work::Reading, cpu::metered(meter, work))
}

pub fn list(ctx: Ctx, answer: Answer, space: Rc<Space>, args: &[Arg]) -> Result<()> {
    if answer == Answer::Scan {
        return spaces::scan_page(ctx, &space, args);
    }
    let (db, pattern) = (ctx.database(), args.get(1).map(|pattern| pattern.bytes().to_vec()));
    reply_at_its_cost(ctx, space.cpu.clone(), async move {
        match answer {
            Answer::DbSize => listing::count(&space, db).await.map(Value::from),
            Answer::RandomKey => listing::random_key(&space, db).await,
            _ => listing::keys(&space, db, &pattern.unwrap_or_default()).await,
        }
    })
}

pub fn flush(ctx: Ctx, scope: Databases, space: Rc<Space>, args: &[Arg]) -> Result<()> {
    match args {
        [_] => {}
        [_, mode] if is_word(mode.bytes(), "sync") || is_word(mode.bytes(), "async") => {}
        _ => return Err(Error::SYNTAX),
    }
    if space.shadow {
        shadow::admit(&space, Need::default(), 0)?;
    }
    // Neither node can write the marker of a slot that moves.
    if space.reads_through() {
        cluster::check_no_slot_moves()?;
    }
    let flushing = flush::start(&space, scope, "flush")?;
    reply_at_its_cost(ctx, space.cpu.clone(), async move {
        readthrough::mark_flushed(&space, scope).await?;
        flushing.done().await.map(|_| Value::ok())
    })
}

/// `payer` is the asker's meter: an operator's question must not use up a tenant's `MAXCPU`.
pub fn usage(ctx: Ctx, space: Rc<Space>, payer: Rc<Meter>) -> Result<()> {
    if ctx.state().contains(State::CLUSTER | State::REPLICA) {
        return Err(Error::fixed("ERR a cluster's replica cannot measure keys; ask its primary"));
    }
    reply_at_its_cost(ctx, payer, async move {
        let (keys, memory) = spaces::measure_now(&space).await?;
        let account = &space.account;
        cpu::settle();
        let figures = [
            ("keys", keys),
            ("memory", memory),
            ("clients", clients::count(&space)),
            ("commands", account.commands.get()),
            ("rejected", account.rejected.get()),
            ("cpu_usec", space.cpu.used_usec()),
            ("evicted", account.evicted.get()),
            ("expired", account.expired.get()),
        ];
        let limits = account.limits().fields();
        Ok(Value::Map(
            figures.into_iter().chain(limits).map(|(name, figure)| (name, figure.into())).collect(),
        ))
    })
}
