//! Commands that the module answers itself, from the namespace alone.

pub mod channels;
pub mod clients;
mod info;
mod keys;
mod server;
mod slowlog;

use std::rc::Rc;

use super::call::Call;
use super::handoff;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, KeyAccess, State, Value};
use crate::keyspace::Databases;
use crate::rewrite::{Answer, Wrappers};
use crate::spaces::Space;

pub fn answer(ctx: Ctx, answer: Answer, call: Call, args: &[Arg]) -> Result<()> {
    if ctx.state().intersects(State::IN_SCRIPT | State::IN_TRANSACTION) {
        handoff::check_has_all_slots(answer)?;
    }
    let db = ctx.database();
    // From a script, the command has come here without the server checking this name.
    if answer.has_twin() {
        call.credential.check_command(db, call.spec, call.commands.twin_name(call.spec).arg(), args)?;
    }
    let Call { space, credential, .. } = &call;
    match answer {
        Answer::Keys | Answer::Scan | Answer::DbSize | Answer::RandomKey => {
            credential.check_namespace(db, space, KeyAccess::Read)?;
            keys::list(ctx, answer, space.clone(), args)
        }
        Answer::FlushDb | Answer::FlushAll => {
            credential.check_namespace(db, space, KeyAccess::Write)?;
            keys::flush(
                ctx,
                if answer == Answer::FlushDb { Databases::One(ctx.database()) } else { Databases::All },
                space.clone(),
                args,
            )
        }
        Answer::Channels => channels::active(ctx, &call, args),
        Answer::Subscribers => channels::subscribers(ctx, &call, args),
        Answer::Patterns => channels::patterns(ctx, &call),
        Answer::ConfigSet => channels::choose_events(ctx, &call, args),
        Answer::Tracking => Err(crate::settings::NEEDS_FILTER),
        Answer::Caching => channels::caching(ctx, &call, args),
        Answer::TrackingInfo => channels::tracking_info(ctx),
        Answer::ConfigGet => server::config(ctx, space, args),
        Answer::Info => info::info(ctx, &own_or_readable(db, &call, space.clone())?, args),
        Answer::ClientList => clients::list(ctx, &*own_or_readable(db, &call, space.clone())?, args),
        Answer::ClientKill => clients::kill(ctx, own_or_writable(db, &call, args)?, args),
        Answer::ClientUnblock => clients::unblock(ctx, own_or_writable(db, &call, args)?, args),
        Answer::SlowLog => {
            own_or_readable(db, &call, space.clone()).and_then(|_| slowlog::read(ctx, &call, args))
        }
        Answer::SlowLogReset => own_or_writable(db, &call, args).map(|space| slowlog::reset(ctx, space)),
        Answer::WhoAmI => {
            ctx.reply(&who_am_i(&call));
            Ok(())
        }
        Answer::Usage => report_usage(ctx, &call, args),
    }
}

/// Figures about a namespace go to its own user, and to those who may read all its keys.
fn own_or_readable(db: i32, call: &Call, space: Rc<Space>) -> Result<Rc<Space>> {
    if !space.is_home_of(&call.credential.owner) {
        call.credential.check_namespace(db, &space, KeyAccess::Read)?;
    }
    Ok(space)
}

/// Its own user may act on its connections and its log. Others need that command, and all its keys.
fn own_or_writable<'c>(db: i32, call: &'c Call, args: &[Arg]) -> Result<&'c Space> {
    if call.credential.read_only {
        return Err(call.credential.denial(call.spec));
    } else if !call.space.is_home_of(&call.credential.owner) {
        call.check_acl(db, args)?;
        call.credential.check_namespace(db, &call.space, KeyAccess::Write)?;
    }
    Ok(&call.space)
}

fn who_am_i(Call { space, credential, .. }: &Call) -> Value {
    Value::Map(vec![
        ("user", credential.name.bytes().into()),
        ("tenant", space.tenant.as_deref().into()),
        ("prefix", space.prefix.bytes().into()),
        ("shadow", space.shadow.into()),
        ("confined", credential.confined.into()),
    ])
}

fn report_usage(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    let space = match args {
        [_] => call.space.clone(),
        [_, tenant] if call.space.tenant.as_deref() == Some(tenant.bytes()) => call.space.clone(),
        [_, _] if call.in_script() => {
            return Err(Error::fixed("NOPERM a script sees its own namespace alone"));
        }
        [_, tenant] => call.credential.space(Wrappers {
            tenant: Some(tenant.bytes()),
            shadow: call.space.shadow,
            ..Wrappers::default()
        })?,
        _ => return Err(call.spec.wrong_arity()),
    };
    keys::usage(ctx, own_or_readable(ctx.database(), call, space)?, call.space.cpu.clone())
}
