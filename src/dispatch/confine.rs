//! The steps that put a command into a namespace, shared by connections, scripts and Redis 7.0.

use std::rc::Rc;

use super::argv::{self, Edit};
use super::catalogue::Commands;
use super::guard::{self, Batch};
use super::login::Login;
use super::relay::Ticket;
use super::session::Session;
use super::space::Space;
use super::{counters, cross_database};
use crate::error::{Result, error};
use crate::host::{self, Intercepted, Str};
use crate::rewrite::{self, Answer, Flags, Keys, Kind, Plan, Spec, View, Way};
use crate::settings;

/// A command with its namespace and its caller.
#[derive(Clone)]
pub struct Call {
    pub spec: &'static Spec,
    pub space: Rc<Space>,
    pub login: Rc<Login>,
    pub origin: Origin,
}

/// What has been checked already.
#[derive(Clone)]
pub enum Origin {
    /// Nothing.
    Client,
    /// The rate.
    Counted,
    /// The rate and the quotas, when it was queued and again at `EXEC`.
    Transaction,
    /// The ACL. The script counts as one command, and its writes are let in together.
    Script(Rc<Batch>),
    /// Nothing, and its writes are let in together with those of its transaction on Redis 7.0.
    Batched(Rc<Batch>),
}

/// Drops the wrappers before the command's own name.
#[inline]
pub fn unwrap(command: &mut Intercepted, start: usize) {
    (0..start).for_each(|_| command.remove(0));
}

/// Adds the prefix wherever it belongs.
#[inline(always)]
pub fn rewrite(
    command: &mut (impl Edit + ?Sized),
    spec: &Spec,
    space: &Space,
    login: &Login,
) -> Result<Plan> {
    if spec.flags.contains(Flags::MODULE)
        && !settings::get().module_commands.borrow().matches(spec.name.as_bytes())
    {
        return Err(error!(
            "NOPERM '{}' is not in ns.module-commands, so it cannot run in a namespace",
            spec.name
        ));
    }
    let view = View {
        prefix: &space.prefix,
        shadow: space.shadow,
        prefixes_subscriptions: login.prefixes_subscriptions,
    };
    let mut plan = rewrite::plan(spec, command, &view)?;
    if cross_database::needs_pin(spec, command) {
        plan.way = Way::Relay;
    }
    argv::add_prefix(command, &plan.keys, &space.prefix);
    Ok(plan)
}

/// Whether the command counts against a tenant's limits. The others always run in place.
#[inline(always)]
pub fn uses_data(spec: &Spec, count: usize) -> bool {
    let counts = match spec.rule.kind {
        Kind::Data => !spec.rule.binds_connection,
        Kind::Script | Kind::Publish | Kind::Answer(_) => true,
        _ => false,
    };
    counts && spec.accepts(count)
}

/// Turns `NS.<X>` into X.
#[inline]
pub fn run_in_place(command: &mut Intercepted, commands: &Commands, spec: &Spec, explicit: bool) {
    if explicit {
        command.replace(0, commands.native_name(spec));
    }
}

/// Whether `NS.<X>` is the command's relay. That of any other is `NS.RELAY`.
pub fn relays_by_name(spec: &Spec) -> bool {
    spec.has_twin() || matches!(spec.rule.kind, Kind::Answer(answer) if answer.is_own())
}

/// The subcommand of `NS.RELAY` that has the flags and the categories for this command.
pub fn relay_class(spec: &Spec) -> &'static str {
    match spec.rule.kind {
        Kind::Answer(
            Answer::Info | Answer::ClientList | Answer::ConfigGet | Answer::WhoAmI | Answer::Usage,
        ) => "answer",
        _ if spec.flags.contains(Flags::DENYOOM) => "write",
        _ if spec.may_replicate() => "change",
        _ => "read",
    }
}

/// Renames the command so that the server hands it to the relay.
pub fn name_relay(command: &mut Intercepted, commands: &Commands, spec: &Spec) {
    if relays_by_name(spec) {
        return command.replace(0, commands.twin_name(spec));
    }
    command.replace(0, commands.native_name(spec));
    command.insert(0, Str::new(relay_class(spec).as_bytes()));
    command.insert(0, Str::new(b"ns.relay"));
}

/// Enforces the limits on a connection's command that could run in place, outside a transaction.
/// If it needs the relay after all, returns what has been checked.
#[inline(always)]
pub fn admit_in_place(
    command: &mut Intercepted,
    keys: &Keys,
    call: &Call,
    session: &Session,
) -> Result<Option<Origin>> {
    if !guard::applies(call.spec, &call.space) {
        return call.space.spend_command().map(|()| None);
    }
    // A paused write runs later, when what the guard has seen may no longer be true.
    let Some(edit) = guard::edit_for(command, call.spec, &call.space).filter(|_| !host::is_paused()) else {
        return Ok(Some(Origin::Client));
    };
    call.space.spend_command()?;
    let in_place = guard::try_in_place(command, keys, call, edit, session.database(), Some(&session.watch))?;
    Ok((!in_place).then_some(Origin::Counted))
}

#[inline]
pub fn finish_in_place(command: &mut Intercepted, commands: &Commands, spec: &Spec, explicit: bool) {
    counters().in_place.update(|count| count + 1);
    run_in_place(command, commands, spec, explicit);
}

pub fn finish_by_relay(command: &mut Intercepted, commands: &Commands, call: Call, session: &Session) {
    // In a cluster, the relay cannot measure keys of other slots.
    call.space.accounts().for_each(|account| account.settle_before(0));
    name_relay(command, commands, call.spec);
    let queued = session.in_transaction();
    let mut tickets = session.tickets.borrow_mut();
    if !queued {
        tickets.clear();
    }
    tickets.push_back(Ticket::new(command.arg(0), call));
}
