//! The steps that put a command into a namespace, shared by connections, scripts and Redis 7.0.

use std::rc::Rc;

use super::argv::{self, Edit};
use super::catalogue::Commands;
use super::cross_database;
use super::guard::Batch;
use super::login::Login;
use crate::error::{Result, error};
use crate::host::{Intercepted, Str};
use crate::rewrite::{self, Answer, Flags, Kind, Plan, Spec, View, Way};
use crate::settings;
use crate::spaces::Space;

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
    argv::add_prefix(command, plan.keys.all().map(|(index, _)| index), &space.prefix);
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
#[inline(always)]
pub fn run_in_place(command: &mut Intercepted, commands: &Commands, spec: &Spec, explicit: bool) {
    if explicit {
        command.replace(0, commands.native_name(spec));
    }
}

/// Whether `NS.<X>` is the command's relay. That of any other is `NS.RELAY`.
pub fn relays_by_name(spec: &Spec) -> bool {
    spec.has_twin() || matches!(spec.rule.kind, Kind::Answer(answer) if answer.is_own())
}

/// What the server must know of a command that comes to the relay under another name.
pub struct Class {
    /// Of the subcommand of `NS.RELAY`.
    pub name: &'static str,
    pub stand_in: &'static str,
    pub flags: &'static str,
    pub categories: &'static str,
}

pub static CLASSES: [Class; 3] = [
    Class { name: "read", stand_in: "ns.call-read", flags: "readonly", categories: "read slow" },
    Class { name: "change", stand_in: "ns.call-change", flags: "write", categories: "write slow" },
    Class { name: "write", stand_in: "ns.call-write", flags: "write deny-oom", categories: "write slow" },
];

impl Class {
    pub fn of(spec: &Spec) -> &'static Self {
        &CLASSES[if spec.flags.contains(Flags::DENYOOM) { 2 } else { spec.may_replicate().into() }]
    }
}

/// The subcommand of `NS.RELAY` that has the flags and the categories for this command.
pub fn relay_class(spec: &Spec) -> &'static str {
    match spec.rule.kind {
        Kind::Answer(
            Answer::Info | Answer::ClientList | Answer::ConfigGet | Answer::WhoAmI | Answer::Usage,
        ) => "answer",
        _ => Class::of(spec).name,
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
