//! The steps after a command has been identified: rewrite, decide, run and settle. Connections,
//! transactions and scripts all come here.

use std::cell::Cell;

use super::argv::{self, Editable};
use super::call::{Call, Errand, Origin};
use super::counters::counters;
use super::script::{scope, source};
use super::session::Session;
use super::world::{self, Setting};
use super::{handoff, listening, room};
use crate::error::{Error, Result, error};
use crate::host::{self, Intercepted};
use crate::namespace::RESERVED;
use crate::policy::{Moment, Run, Verdict, Watched};
use crate::rewrite::{self, Flags, Keys, Kind, View};
use crate::usage::expiry::{Awaited, Watch};
use crate::{cluster, settings, spaces};

/// Who has sent a command to the filter.
pub struct Sender<'a> {
    pub setting: Setting,
    /// `None` for a script.
    pub session: Option<&'a Session>,
    /// Holds the watch on the command's key until the sender's next command.
    pub watch: &'a Cell<Option<Watch>>,
    /// The server will not check the command against the caller's ACL.
    pub unchecked: bool,
}

/// Finds the arguments that get the prefix, or refuses the command.
#[inline(always)]
pub fn plan(command: &impl Editable, Call { spec, space, credential, .. }: &Call) -> Result<Keys> {
    if spec.rule.kind == Kind::Publish && credential.read_only {
        return Err(error!("NOPERM this credential is read-only, and cannot publish"));
    }
    if spec.flags.contains(Flags::MODULE)
        && !settings::get().module_commands.borrow().matches(spec.name.as_bytes())
    {
        return Err(error!(
            "NOPERM '{}' is not in ns.module-commands, so it cannot run in a namespace",
            spec.name
        ));
    }
    if spec.rule.kind == Kind::Script {
        scope::check_allowed(space)?;
    }
    let view =
        View { prefix: &space.prefix, shadow: space.shadow, subscribes_natively: !host::knows_callers() };
    let keys = rewrite::plan(spec, command, &view)?;
    let is_reserved = |(index, _)| command.at(index).starts_with(RESERVED);
    if space.tenant.is_none() && space.run.is_none() && keys.all().any(is_reserved) {
        return Err(Error::fixed(
            "NOPERM in the shadow, names that start with %ns: are those of named runs; use another",
        ));
    }
    Ok(keys)
}

/// Takes a command without its wrappers. Returns whether the server runs it by itself.
#[inline(always)]
pub fn serve(command: &mut Intercepted, mut call: Call, sender: &Sender) -> Result<bool> {
    let Setting { moment, db, .. } = sender.setting;

    // Rewrite. A script in place keeps its logical keys, so its own are left until the verdict.
    let keys = plan(command, &call)?;
    let is_script = call.spec.rule.kind == Kind::Script;
    if !is_script {
        argv::add_prefix(command, &keys, &call.space.prefix);
    }

    // Decide.
    let is_answer = matches!(call.spec.rule.kind, Kind::Answer(_));
    if sender.unchecked && !is_answer && call.spec.accepts(command.count()) {
        call.check_acl(db.unwrap_or(0), command)?;
    }
    if moment != Moment::Unproven && call.spec.uses_data(command.count()) {
        call.pay()?;
    } else if moment != Moment::Unproven && call.spec.rule.is_costly {
        call.space.check_cpu()?;
    }
    if call.spec.flags.contains(Flags::MODULE) {
        listening::note_module_command(command, call.spec, sender.session);
    }
    if sender.session.is_none_or(|session| session.listens.get()) {
        listening::note_keys(command, &keys, &call);
    }
    if call.spec.rule.kind != Kind::Data
        && handoff::has_carrier(call.spec)
        && call.spec.accepts(command.count())
    {
        return listening::carry(command, call, sender.session).map(|()| false);
    }
    if call.spec.rule.kind != Kind::Data && moment != Moment::Unproven {
        source::admit_script(&call, command, moment)?;
    }
    let verdict = world::decide(&call, command, &keys, sender.setting)?;
    if let Some(session) = sender.session {
        session.await_keys(command, call.spec, &keys, moment == Moment::Queued);
        if call.space.shadow {
            spaces::note_shadow_client(session.id);
            if moment == Moment::Queued || call.spec.rule.binds_connection {
                session.note_held(command);
            }
        }
    }

    if is_script && matches!(verdict, Verdict::Pass) && call.spec.accepts(command.count()) {
        scope::open_in_place(&call, command, &keys, db);
    }
    conclude(command, &call, &keys, &verdict, sender)
}

/// Runs and settles a command as its verdict says. Returns whether the server runs it by itself.
#[inline(always)]
pub fn conclude(
    command: &mut Intercepted,
    call: &Call,
    keys: &Keys,
    verdict: &Verdict,
    sender: &Sender,
) -> Result<bool> {
    match verdict {
        Verdict::Pass => {}
        Verdict::Run(run) => run_write(command, call, run, sender)?,
        Verdict::Relay(_) | Verdict::Reply(_) => {
            return hand_over(command, call.clone(), keys, verdict, sender).map(|()| false);
        }
    }
    if call.route.explicit {
        command.replace(0, call.native_name());
    }
    if sender.session.is_some() {
        counters().in_place.update(|count| count + 1);
    }
    Ok(true)
}

#[inline(always)]
fn run_write(
    command: &mut Intercepted,
    call: &Call,
    Run { write, edit, watched }: &Run,
    sender: &Sender,
) -> Result<()> {
    if let Some(session) = sender.session.filter(|_| sender.setting.moment == Moment::Queued) {
        return claim(session, call, command, write, true);
    }
    room::admit_write(call, command, write, sender.session.is_none())?;
    room::book(call, command, write);
    argv::apply(command, *edit);
    if let Some((watched, policy)) = watched.and_then(|watched| Some((watched, call.space.ttl_policy()?))) {
        let (awaited, index) = match watched {
            Watched::Creation(index) => (Awaited::Creation, index),
            Watched::Deadline(index) => (Awaited::Deadline, index),
        };
        drop(sender.watch.take());
        sender.watch.set(Some(Watch::new(command.arg(index), awaited, policy)));
    }
    Ok(())
}

#[inline(never)]
fn claim(
    session: &Session,
    call: &Call,
    command: &Intercepted,
    write: &crate::policy::Write,
    in_place: bool,
) -> Result<()> {
    // Taken out meanwhile: making room may have other modules call commands.
    let Some(mut open) = session.transaction.take() else { return Ok(()) };
    let verdict = open.claims.queue(call, command, write, in_place);
    session.transaction.replace(Some(open));
    verdict
}

#[inline(never)]
fn hand_over(
    command: &mut Intercepted,
    mut call: Call,
    keys: &Keys,
    verdict: &Verdict,
    sender: &Sender,
) -> Result<()> {
    let Setting { moment, db, .. } = sender.setting;
    match call.spec.rule.kind {
        Kind::Script => argv::add_prefix(command, keys, &call.space.prefix),
        Kind::Answer(answer) if moment == Moment::Queued => handoff::check_has_all_slots(answer)?,
        _ => {}
    }
    // The server checks the relay's name alone. The relay checks a lone command, but a transaction must fail as it is queued.
    let is_left_to_us = moment == Moment::Queued || (call.in_script() && !sender.unchecked);
    if is_left_to_us && !matches!(call.spec.rule.kind, Kind::Answer(_)) {
        call.check_acl(db.unwrap_or(0), command)?;
    }
    if let Some(session) = sender.session {
        if let Verdict::Relay(Some(write)) = verdict {
            claim(session, &call, command, write, false)?;
        }
        if moment == Moment::Queued {
            call.origin = Origin::Transaction;
        }
        // In a cluster, the relay cannot measure keys of other slots.
        if cluster::in_cluster() {
            call.space.measure_written();
        }
    }
    handoff::send(command, sender.session, Errand::Run(call));
    Ok(())
}
