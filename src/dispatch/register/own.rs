//! The module's commands for everyone: the wrappers, `NS.WHOAMI`, `NS.USAGE`, `NS.HELP`, and `NS.RELAY`.

use super::admin;
use super::usage_line::{help_lines, metadata};
use crate::cluster::in_cluster;
use crate::dispatch::handoff::{CLASSES, Class, RELAY_KEYS_AT};
use crate::dispatch::relay::{Refusal, Relay};
use crate::error::Result;
use crate::host::{self, Arg, Ctx, Handler, KeyRange, Metadata, State, Value};
use crate::{channels, tenants};

const ANYTIME: &str = "allow-loading allow-stale";

/// Name, usage and summary.
const AS: [&str; 3] = ["ns.as", "tenant command [argument ...]", "Runs a command in a tenant's namespace."];
const SHADOW: [&str; 3] = [
    "ns.shadow",
    "[RUN run] command [argument ...]",
    "Runs a command as load-test traffic: under the shadow prefix, with a TTL.",
];
const WHOAMI: [&str; 3] = ["ns.whoami", "", "Returns the caller's user, tenant and prefix."];
const USAGE: [&str; 3] =
    ["ns.usage", "[tenant]", "Returns a namespace's keys, memory, activity and limits on this node."];
const HELP: [&str; 3] = ["ns.help", "", "Lists the commands of the ns module."];
const TWINS: [&str; 3] = [
    "ns.<command>",
    "[argument ...]",
    "Runs a data command, such as SET or KEYS, in the caller's namespace.",
];

pub fn register(ctx: Ctx) -> Result<()> {
    let with_keys = |metadata: Metadata| Metadata {
        flags: format!("{} no-mandatory-keys", metadata.flags),
        keys: in_cluster().then(|| KeyRange::for_routing(RELAY_KEYS_AT)).into_iter().collect(),
        ..metadata
    };
    let described =
        |[_, usage, summary]: [&str; 3], flags: &str| metadata(1, usage, summary, flags, "connection slow");
    for (wrapper, index) in [(AS, 3), (SHADOW, 2)] {
        let keys = vec![KeyRange { index, step: 1, read: true, ..KeyRange::default() }];
        let metadata = described(wrapper, &format!("{ANYTIME} no-mandatory-keys"));
        ctx.create_command::<Wrapper>(wrapper[0], &Metadata { keys, keys_move: true, ..metadata })?;
    }
    for (command, flags) in [(WHOAMI, ANYTIME), (USAGE, "")] {
        let metadata = described(command, flags);
        let arity = if host::knows_callers() { metadata.arity } else { -1 };
        ctx.create_command::<Relay>(command[0], &Metadata { arity, ..metadata })?;
    }
    ctx.create_command::<Help>(HELP[0], &described(HELP, ANYTIME))?;

    let summary = "Internal: the module rewrites commands into this one.";
    let internal = |usage, flags: &str, categories| metadata(2, usage, summary, flags, categories);
    let container =
        ctx.create_container("ns.relay", &metadata(1, "subcommand [argument ...]", summary, "", "slow"))?;
    let command = "command [argument ...]";
    for Class { name, stand_in, flags, categories } in &CLASSES {
        ctx.create_subcommand::<Relay>(&container, name, &with_keys(internal(command, flags, categories)))?;
        if host::knows_callers() {
            let flags = format!("{flags} no-monitor no-slowlog");
            ctx.create_command::<Relay>(
                stand_in,
                &metadata(1, "[argument ...]", summary, &flags, categories),
            )?;
        }
    }
    ctx.create_subcommand::<Relay>(&container, "answer", &internal(command, ANYTIME, "connection slow"))?;
    let unseen = format!("{ANYTIME} fast no-monitor no-slowlog");
    ctx.create_subcommand::<Refusal>(
        &container,
        "refuse",
        &internal("error", &format!("{unseen} no-auth"), "connection fast"),
    )?;
    let cross = with_keys(internal(command, "write", "keyspace write slow"));
    ctx.create_subcommand::<Relay>(&container, "cross", &cross)?;
    ctx.create_subcommand::<Refusal>(&container, "deny", &internal("error", &unseen, "connection fast"))?;
    ctx.create_subcommand::<Sync>(&container, "sync", &internal("message", &unseen, "connection fast"))
}

/// `NS.AS` and `NS.SHADOW` exist so that clients can learn of them. The filter takes them off, also in
/// `COMMAND GETKEYS`: from release 8 on, servers would call a handler for keys before each command.
struct Wrapper;

impl Handler for Wrapper {
    fn run(_ctx: Ctx, _args: &[Arg]) -> Result<()> {
        Err(host::entry::INTERNAL_ERROR)
    }
}

struct Help;

impl Handler for Help {
    fn run(ctx: Ctx, _args: &[Arg]) -> Result<()> {
        let own = [TWINS, AS, SHADOW, WHOAMI, USAGE, HELP]
            .into_iter()
            .flat_map(|[name, usage, summary]| help_lines(name, usage, summary));
        ctx.reply(&Value::Array(own.chain(admin::help()).collect()));
        Ok(())
    }
}

/// What the filter makes of an `ECHO` that looks like the primary's registry, or one of its messages.
struct Sync;

impl Handler for Sync {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        let is_primary = ctx.state().contains(State::FROM_PRIMARY);
        if is_primary && channels::is_envelope(args[2].bytes()) {
            channels::on_envelope(args[2].bytes());
        } else if is_primary {
            _ = tenants::on_sync(args[2].bytes()).inspect_err(|cause| host::log_warning(cause.reason()));
        }
        ctx.reply_bulk(args[2].bytes());
        Ok(())
    }
}
