//! The one decision on a command in a namespace.

use super::case::{Case, Moment, World};
use super::ttl::{self, Edit, Setting, Watched};
use super::write::Write;
use crate::error::{Error, Result};
use crate::rewrite::{Args, Expiry, Flags, Growth, KeyUse, Kind, Shape};

const READ_ONLY: Error = Error::fixed("NOPERM this credential is read-only; log in with one that may write");

pub enum Verdict {
    /// It runs as it is, and there is nothing to book.
    Pass,
    /// It runs if the namespace has room for it: in place, or by the relay if that has asked.
    Run(Run),
    /// The relay has to take it, and will ask again. The write of a queued command is claimed meanwhile.
    Relay(Option<Write>),
    /// It does not run, and this is its reply.
    Reply(i64),
}

pub struct Run {
    pub write: Write,
    pub edit: Edit,
    pub watched: Option<Watched>,
}

#[inline(always)]
pub fn decide<A: Args + ?Sized>(case: &Case<A>, world: &impl World) -> Result<Verdict> {
    let Case { spec, moment, .. } = *case;
    if !spec.uses_data(case.args.count()) {
        return Ok(Verdict::Pass);
    }
    let writes = spec.flags.contains(Flags::WRITE);
    if writes && case.read_only {
        return Err(READ_ONLY);
    }
    let needs_relay = match spec.rule.kind {
        _ if moment == Moment::Relayed => false,
        _ if moment == Moment::Unproven => return Ok(Verdict::Relay(None)),
        Kind::Script => moment != Moment::Next || !world.takes_script(),
        Kind::Answer(_) => true,
        _ if spec.rule.reply != Shape::Nowhere && case.in_script && world.rejects_call() => {
            return Ok(Verdict::Pass);
        }
        _ => spec.rule.reply != Shape::Nowhere || case.keys.any(KeyUse::PATTERN) || world.needs_relay(),
    };
    if writes && spec.rule.kind == Kind::Data && world.is_guarded() {
        judge_write(case, world, needs_relay)
    } else if needs_relay {
        Ok(Verdict::Relay(None))
    } else if spec.rule.expiry == Expiry::Asks && case.hides_safety_ttl {
        Ok(judge_question(case, world))
    } else {
        Ok(Verdict::Pass)
    }
}

/// `TTL` and its kin.
#[inline(never)]
fn judge_question<A: Args + ?Sized>(case: &Case<A>, world: &impl World) -> Verdict {
    let Some(policy) = world.ttl_policy().filter(|policy| policy.safety) else { return Verdict::Pass };
    let Some(db) = case.db.filter(|_| matches!(case.moment, Moment::Next | Moment::Relayed)) else {
        return Verdict::Relay(None);
    };
    match world.look(db, 1).and_then(|state| state.deadline).filter(|&deadline| policy.is_safety(deadline)) {
        None => Verdict::Pass,
        Some(_) if case.moment == Moment::Relayed => Verdict::Reply(-1),
        Some(_) => Verdict::Relay(None),
    }
}

#[inline(always)]
fn judge_write<A: Args + ?Sized>(case: &Case<A>, world: &impl World, needs_relay: bool) -> Result<Verdict> {
    let Some(db) = case.db else { return Ok(Verdict::Relay(None)) };
    let policy = world.ttl_policy();
    // What it adds is known only once it has run.
    let is_opaque = case.spec.rule.growth == Growth::Opaque;
    // One that waits has to be judged when it is served.
    let waits =
        || case.spec.rule.wait.is_some() && case.moment == Moment::Next && world.look(db, 1).is_none();
    let needs_relay = needs_relay || is_opaque || waits();
    let setting = match case.moment {
        Moment::Next if !needs_relay => {
            policy.map(|policy| (ttl::setting(case.spec, case.args, policy, world), policy))
        }
        Moment::Queued | Moment::Relayed => return judge_with_states(case, world, db, needs_relay),
        // What the keys hold now may no longer be true when it runs.
        _ => return Ok(Verdict::Relay(None)),
    };
    if let Some((Setting::Unknown, _)) = setting {
        return Ok(Verdict::Relay(None));
    }
    let write = Write::inspect(case, world, db, matches!(setting, Some((Setting::Keeps, _))))?;
    let edit = setting
        .map_or(Some((Edit::None, None)), |(setting, policy)| ttl::in_place(setting, &write, policy, world));
    Ok(edit.map_or(Verdict::Relay(None), |(edit, watched)| Verdict::Run(Run { write, edit, watched })))
}

#[inline(never)]
fn judge_with_states<A: Args + ?Sized>(
    case: &Case<A>,
    world: &impl World,
    db: i32,
    needs_relay: bool,
) -> Result<Verdict> {
    let (policy, queued) = (world.ttl_policy(), case.moment == Moment::Queued);
    let write = Write::inspect(case, world, db, queued)?;
    let deadline = write.targets.first().and_then(|key| key.state?.deadline);
    let edit = match policy {
        // A TTL must count from `EXEC`, and be there for the next command to see.
        _ if queued && (needs_relay || policy.is_some()) => return Ok(Verdict::Relay(Some(write))),
        Some(policy)
            if case.spec.rule.expiry == Expiry::Persist
                && deadline.is_some_and(|at| policy.is_safety(at)) =>
        {
            return Ok(Verdict::Reply(0));
        }
        Some(policy) => ttl::conditions(case, &write, policy),
        None => Edit::None,
    };
    Ok(Verdict::Run(Run { write, edit, watched: None }))
}
