//! Listing, flushing and measuring one namespace. The caller's permission has been checked.

use std::rc::Rc;

use super::server;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, State, Value};
use crate::keyspace::{self, Databases, Removal};
use crate::rewrite::{Answer, is_word};
use crate::shadow;
use crate::spaces::Space;
use crate::tasks::{Work, reply_when_done};
use crate::usage::{self, Need};

pub fn list(ctx: Ctx, answer: Answer, space: Rc<Space>, args: &[Arg]) -> Result<()> {
    if answer == Answer::Scan {
        return keyspace::scan_page(ctx, &space.prefix, args);
    }
    let (db, pattern) = (ctx.database(), args.get(1).map(|pattern| pattern.bytes().to_vec()));
    let counts = space.own_account().and_then(|account| account.exact_counts());
    let known =
        counts.map(|counts| counts.iter().find(|&&(own, _)| own == db).map_or(0, |&(_, count)| count));
    reply_when_done(ctx, Work::Reading, async move {
        match (answer, known) {
            (Answer::DbSize, Some(count)) => Ok(count.into()),
            (Answer::DbSize, None) => Ok(keyspace::count(&space.prefix, Databases::One(db))
                .await?
                .first()
                .map_or(0, |&(_, count)| count)
                .into()),
            (Answer::RandomKey, Some(0)) => Ok(Value::Nil),
            (Answer::RandomKey, _) => keyspace::random_key(&space.prefix, db).await,
            (_, Some(0)) => Ok(Value::Array(Vec::new())),
            _ => keyspace::keys(&space.prefix, db, &pattern.unwrap_or_default()).await,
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
        shadow::admit(Need::default(), 0)?;
    }
    reply_when_done(ctx, Work::Writing, async move {
        Removal { kind: "flush", prefix: &space.prefix, scope, spare_foreign: space.shadow, dry_run: false }
            .run()
            .await
            .map(|_| Value::ok())
    })
}

pub fn usage(ctx: Ctx, space: Rc<Space>) -> Result<()> {
    if ctx.state().contains(State::CLUSTER | State::REPLICA) {
        return Err(Error::fixed("ERR a cluster's replica cannot measure keys; ask its primary"));
    }
    reply_when_done(ctx, Work::Reading, async move {
        let account = space.own_account().map(|account| &**account);
        let (found, memory) = usage::measure_namespace(&space.prefix, account).await?;
        let keys = account
            .and_then(usage::Account::exact_counts)
            .map_or(found, |counts| counts.iter().map(|&(_, count)| count).sum());
        let (commands, rejected) =
            account.map_or((0, 0), |account| (account.commands.get(), account.rejected.get()));
        let figures = [
            ("keys", keys),
            ("memory", memory),
            ("clients", server::client_count(&space)),
            ("commands", commands),
            ("rejected", rejected),
        ];
        let limits = account.map(usage::Account::limits).unwrap_or_default().fields();
        Ok(Value::Map(
            figures.into_iter().chain(limits).map(|(name, figure)| (name, figure.into())).collect(),
        ))
    })
}
