//! Commands that the module answers itself, from the namespace alone.

mod channels;
mod keys;
mod server;

use std::rc::Rc;

pub use server::client_field;

use super::confine::{Call, Origin};
use super::filter::NOT_IN_TRANSACTION;
use super::{argv, catalogue};
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, KeyAccess, State, Value};
use crate::keyspace::Databases;
use crate::rewrite::Answer;
use crate::spaces::Space;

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
            keys::list(ctx, answer, space.clone(), args)
        }
        Answer::FlushDb | Answer::FlushAll => {
            login.check_namespace(space, KeyAccess::Write)?;
            keys::flush(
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
    keys::usage(ctx, own_or_readable(call, space)?)
}
