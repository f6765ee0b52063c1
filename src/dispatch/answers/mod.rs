//! Commands that the module answers itself, from the namespace alone.

mod channels;
mod server;

use std::rc::Rc;

pub use server::client_field;

use super::confine::{Call, Origin};
use super::filter::NOT_IN_TRANSACTION;
use super::space::Space;
use super::{argv, catalogue};
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, KeyAccess, State, Value};
use crate::keyspace::{self, Databases, Removal};
use crate::rewrite::{Answer, is_word};
use crate::tasks::{Work, reply_when_done};
use crate::usage::{self, Need};
use crate::{cluster, shadow};

/// Whether it would go wrong in a cluster's transaction or script, which sees one slot alone.
pub fn needs_all_slots(answer: Answer) -> bool {
    cluster::in_cluster()
        && matches!(
            answer,
            Answer::Keys | Answer::DbSize | Answer::FlushDb | Answer::FlushAll | Answer::Usage
        )
}

pub fn answer(ctx: Ctx, answer: Answer, call: Call, args: &[Arg]) -> Result<()> {
    if needs_all_slots(answer) && ctx.state().intersects(State::IN_SCRIPT | State::IN_TRANSACTION) {
        return Err(NOT_IN_TRANSACTION);
    }
    // From a script, the command has come here without the server checking this name.
    if answer.has_twin() {
        call.login.check_command(call.spec, catalogue::current().twin_name(call.spec).arg(), args)?;
    }
    let Call { space, login, .. } = &call;
    match answer {
        Answer::Keys | Answer::Scan | Answer::DbSize | Answer::RandomKey => {
            login.check_namespace(space, KeyAccess::Read)?;
            list(ctx, answer, space.clone(), args)
        }
        Answer::FlushDb | Answer::FlushAll => {
            login.check_namespace(space, KeyAccess::Write)?;
            flush(
                ctx,
                if answer == Answer::FlushDb { Databases::One(ctx.database()) } else { Databases::All },
                space.clone(),
                args,
            )
        }
        Answer::Channels => channels::active(ctx, space, args),
        Answer::Subscribers => channels::subscribers(ctx, space, args),
        Answer::Patterns => channels::patterns(ctx, space),
        Answer::ConfigGet => server::config(ctx, args),
        Answer::Info => server::info(ctx, own_or_readable(&call, space.clone())?, argv::owned(args)),
        Answer::ClientList => server::clients(ctx, &*own_or_readable(&call, space.clone())?, args),
        Answer::WhoAmI => {
            ctx.reply(&who_am_i(&call));
            Ok(())
        }
        Answer::Usage => report_usage(ctx, &call, args),
    }
}

/// Figures about a namespace go to its own user, and to those who may read all its keys.
fn own_or_readable(call: &Call, space: Rc<Space>) -> Result<Rc<Space>> {
    if !space.is_home_of(call.login.name.bytes()) {
        call.login.check_namespace(&space, KeyAccess::Read)?;
    }
    Ok(space)
}

fn list(ctx: Ctx, answer: Answer, space: Rc<Space>, args: &[Arg]) -> Result<()> {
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

fn flush(ctx: Ctx, scope: Databases, space: Rc<Space>, args: &[Arg]) -> Result<()> {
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

fn who_am_i(Call { space, login, .. }: &Call) -> Value {
    Value::Map(vec![
        ("user", login.name.bytes().into()),
        ("tenant", space.tenant.as_deref().into()),
        ("prefix", space.prefix.bytes().into()),
        ("shadow", space.shadow.into()),
        ("confined", login.confined.into()),
    ])
}

fn report_usage(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    let space = match args {
        [_] => call.space.clone(),
        [_, tenant] if call.space.tenant.as_deref() == Some(tenant.bytes()) => call.space.clone(),
        [_, _] if matches!(call.origin, Origin::Script(_)) => {
            return Err(Error::fixed("NOPERM a script sees its own namespace alone"));
        }
        [_, tenant] => call.login.space(Some(*tenant), call.space.shadow, true)?,
        _ => return Err(call.spec.wrong_arity()),
    };
    let space = own_or_readable(call, space)?;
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
