//! The filter cannot reply or call a command. So it renames the command to one of the module's, and
//! leaves a ticket that tells the relay what to do.

use std::cell::Cell;

use super::call::{Errand, NOT_IN_TRANSACTION, Ticket};
use super::catalogue::{self, Commands};
use super::counters::counters;
use super::session::{self, Session};
use crate::channels::tracking;
use crate::cluster;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Global, Intercepted, SharedStr, Str};
use crate::rewrite::{Answer, Flags, Kind, Spec, find_keys};

/// What the server must know of a command that comes to the relay under another name than its twin's.
pub struct Class {
    /// Of the subcommand of `NS.RELAY`.
    pub name: &'static str,
    /// For a client without a connection.
    pub stand_in: &'static str,
    pub flags: &'static str,
    pub categories: &'static str,
}

pub static CLASSES: [Class; 3] = [
    Class { name: "read", stand_in: "ns.call-read", flags: "readonly", categories: "read slow" },
    Class { name: "change", stand_in: "ns.call-change", flags: "write", categories: "write slow" },
    Class { name: "write", stand_in: "ns.call-write", flags: "write deny-oom", categories: "write slow" },
];

/// Where `NS.RELAY <class> <command>` has its keys in a cluster.
pub const RELAY_KEYS_AT: usize = 3;

fn class_of(spec: &Spec) -> &'static Class {
    &CLASSES[if spec.flags.contains(Flags::DENYOOM) { 2 } else { spec.may_replicate().into() }]
}

/// The subcommand of `NS.RELAY` that has the flags and the categories for this command.
pub fn relay_class(spec: &Spec) -> &'static str {
    match spec.rule.kind {
        Kind::Answer(answer) if !answer.has_twin() => "answer",
        _ => class_of(spec).name,
    }
}

pub const PUBLISH_CARRIER: &str = "ns.call-publish";
pub const SUBSCRIBE_CARRIER: &str = "ns.call-subscribe";
pub const TRACKING_CARRIER: &str = "ns.call-client";

/// Whether the command comes to the relay under one of those names, and always does.
#[inline(always)]
pub fn has_carrier(spec: &Spec) -> bool {
    matches!(
        spec.rule.kind,
        Kind::Publish | Kind::Subscribe | Kind::Unsubscribe | Kind::Answer(Answer::Tracking)
    ) && host::knows_callers()
}

/// Returns the command as it was, if more than its name has changed.
fn rename_to_carrier(command: &mut Intercepted, spec: &Spec) -> Option<Vec<Str>> {
    if !matches!(spec.rule.kind, Kind::Answer(_)) {
        let words = WORDS.get();
        command.replace(
            0,
            if spec.rule.kind == Kind::Publish { &words.publish } else { &words.subscribe }.share(),
        );
        return None;
    }
    let sent: Vec<Str> = (0..command.count()).map(|index| command.arg(index).hold()).collect();
    (2..command.count()).rev().for_each(|index| command.remove(index));
    for word in tracking::native_words(&sent[2..].iter().map(Str::bytes).collect::<Vec<_>>()) {
        command.insert(command.count(), Str::new(word.as_bytes()));
    }
    command.replace(0, Str::new(TRACKING_CARRIER.as_bytes()));
    Some(sent)
}

/// Whether `NS.<X>` is the command's relay.
fn relays_by_name(spec: &Spec) -> bool {
    spec.has_twin() || matches!(spec.rule.kind, Kind::Answer(answer) if answer.is_own())
}

/// A cluster routes a module's command by a plain range of keys, or by asking the module, which crashes
/// it with I/O threads. So there, a twin whose keys move about has them from this position on.
pub fn packed_keys_at(spec: &Spec) -> Option<usize> {
    (cluster::in_cluster() && spec.flags.contains(Flags::MOVABLEKEYS))
        .then_some(spec.arity.unsigned_abs() as usize)
}

/// In a cluster's transaction or script, the server sees one slot alone.
pub fn check_has_all_slots(answer: Answer) -> Result<()> {
    let needs_all =
        matches!(answer, Answer::Keys | Answer::DbSize | Answer::FlushDb | Answer::FlushAll | Answer::Usage);
    if needs_all && cluster::in_cluster() { Err(NOT_IN_TRANSACTION) } else { Ok(()) }
}

/// Renames a connection's command. Returns where a cluster expects its keys, if that is not where they are.
pub fn rename(
    command: &mut Intercepted,
    commands: &Commands,
    spec: &Spec,
    class: Option<&str>,
) -> Option<usize> {
    if class.is_none() && relays_by_name(spec) {
        command.replace(0, commands.twin_name(spec));
        return packed_keys_at(spec);
    }
    command.replace(0, commands.native_name(spec));
    command.insert(0, Str::new(class.unwrap_or(relay_class(spec)).as_bytes()));
    command.insert(0, WORDS.get().relay.share());
    (cluster::in_cluster() && spec.rule.kind == Kind::Data).then_some(RELAY_KEYS_AT)
}

/// A command from a script or another module runs right after the filter, so one slot will do for all of them.
static NEXT: Global<Cell<Option<Ticket>>> = Global::new();

pub fn send(command: &mut Intercepted, session: Option<&Session>, errand: Errand) {
    let (commands, spec, class) = match &errand {
        Errand::Run(call) => (call.commands, Some(call.spec), None),
        Errand::KeepDatabase(spec) => (catalogue::current(), Some(*spec), Some("cross")),
        Errand::Identify(spec, _) => (catalogue::current(), Some(*spec), None),
        Errand::Refuse(_) => (catalogue::current(), None, None),
    };
    let (Some(session), Some(spec)) = (session, spec) else {
        // The primary's link has no session, and may queue commands. `NS.RELAY CROSS` does without a ticket.
        if let (Some(spec), Some(_)) = (spec, class)
            && !host::script_is_running()
            && command.client_id().and_then(host::client_info).is_some()
        {
            rename(command, commands, spec, class);
            return;
        }
        // Only the name changes: on some releases a script's arguments cannot grow. `NS.<X>` declares its
        // keys, and the ACL would reject those that are still logical.
        let name = match spec {
            Some(spec) if spec.rule.kind == Kind::Publish && has_carrier(spec) => {
                Str::new(PUBLISH_CARRIER.as_bytes())
            }
            Some(spec)
                if matches!(errand, Errand::Run(_))
                    && relays_by_name(spec)
                    && packed_keys_at(spec).is_none() =>
            {
                Str::new(commands.twin_name(spec).bytes())
            }
            _ => Str::new(spec.map_or(&CLASSES[0], class_of).stand_in.as_bytes()),
        };
        command.replace(0, name.arg().hold());
        return NEXT.get().set(Some(Ticket { name, errand, args: None }));
    };
    let count = command.count();
    let args = if has_carrier(spec) {
        rename_to_carrier(command, spec)
    } else {
        rename(command, commands, spec, class).map(|keys_at| pack(command, spec, count, keys_at))
    };
    let queued = session.in_transaction();
    let mut tickets = session.tickets.borrow_mut();
    if queued {
        // Each ticket needs a name of its own.
        command.replace(0, Str::new(command.name().bytes()));
    } else {
        tickets.clear();
    }
    tickets.push_back(Ticket { name: command.name().hold(), errand, args });
}

/// Leaves nothing but keys from `keys_at` on. Returns the last `count` arguments as they were.
fn pack(command: &mut Intercepted, spec: &Spec, count: usize, keys_at: usize) -> Vec<Str> {
    let args: Vec<Str> =
        (command.count() - count..command.count()).map(|index| command.arg(index).hold()).collect();
    (keys_at..command.count()).rev().for_each(|index| command.remove(index));
    for (index, _) in find_keys(spec, args.as_slice()).keys() {
        command.insert(command.count(), args[index].arg().hold());
    }
    args
}

/// The ticket for a command that has reached the relay under this name.
pub fn redeem(client: impl FnOnce() -> u64, name: Arg) -> Option<Ticket> {
    let is_for_it = |ticket: &Ticket| ticket.name.arg().identity() == name.identity();
    NEXT.get().take().filter(is_for_it).or_else(|| {
        let session = session::find(client())?;
        session.has_run.set(true);
        // Those before it belong to commands that the server has rejected.
        std::iter::from_fn(|| session.tickets.borrow_mut().pop_front()).find(is_for_it)
    })
}

struct Words {
    relay: SharedStr,
    refuse: SharedStr,
    deny: SharedStr,
    publish: SharedStr,
    subscribe: SharedStr,
}

impl Default for Words {
    fn default() -> Self {
        Self {
            relay: SharedStr::new(b"ns.relay"),
            refuse: SharedStr::new(b"refuse"),
            deny: SharedStr::new(b"deny"),
            publish: SharedStr::new(PUBLISH_CARRIER.as_bytes()),
            subscribe: SharedStr::new(SUBSCRIBE_CARRIER.as_bytes()),
        }
    }
}

static WORDS: Global<Words> = Global::new();

/// Leaves a command nothing but this name.
pub fn reduce_to(command: &mut Intercepted, name: Str) {
    (1..command.count()).rev().for_each(|index| command.remove(index));
    command.replace(0, name);
}

/// Turns a command into one that gives the error.
#[cold]
pub fn refuse(command: &mut Intercepted, session: Option<&Session>, error: &Error) {
    counters().refused.update(|count| count + 1);
    if session.is_none() && host::knows_callers() {
        return send(command, None, Errand::Refuse(error.clone()));
    }
    let line = error.line();
    if session.is_some_and(Session::in_transaction) {
        // A command of ours would be queued, and the rest would commit. An unknown one is rejected
        // at once and aborts the transaction, and the server's error repeats its name.
        return reduce_to(command, Str::new(line.strip_prefix("ERR ").unwrap_or(line).as_bytes()));
    }
    // `REFUSE` needs no permission, so that its message shows. A client that may not have logged in
    // yet gets `DENY`, and so `NOAUTH` instead of a hint at which tenants exist.
    let words = WORDS.get();
    let unproven = session.is_some_and(|session| session.credential().name.bytes() == b"default")
        && !line.starts_with("ERR max number of clients");
    reduce_to(command, words.relay.share());
    command.insert(1, if unproven { &words.deny } else { &words.refuse }.share());
    command.insert(2, Str::new(line.as_bytes()));
}
