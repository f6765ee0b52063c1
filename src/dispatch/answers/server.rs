//! `INFO`, `CLIENT LIST` and `CONFIG GET`: what client libraries need, and nothing of a neighbour.

use std::fmt::Write;
use std::rc::Rc;

use crate::dispatch::session;
use crate::error::Result;
use crate::host::{self, Arg, CallFlags, Ctx, State, Str, Value, client_field};
use crate::rewrite::is_word;
use crate::spaces::Space;
use crate::spaces::listing::{KeyspaceFigures, keyspace_figures};
use crate::tasks::{Work, reply_when_done};
use crate::{channels, tenants};

/// Each section with the fields that are passed on from the server's own.
const SECTIONS: [(&str, &[&str]); 8] = [
    (
        "Server",
        &[
            "redis_version",
            "server_name",
            "valkey_version",
            "redis_mode",
            "server_mode",
            "os",
            "arch_bits",
            "run_id",
            "tcp_port",
            "server_time_usec",
            "uptime_in_seconds",
            "uptime_in_days",
            "hz",
        ],
    ),
    ("Clients", &[]),
    ("Memory", &["maxmemory_policy"]),
    ("Persistence", &["loading", "async_loading", "aof_enabled"]),
    ("Stats", &[]),
    (
        "Replication",
        &[
            "role",
            "connected_slaves",
            "master_host",
            "master_port",
            "master_link_status",
            "master_sync_in_progress",
            "slave_read_only",
        ],
    ),
    ("Cluster", &["cluster_enabled"]),
    ("Keyspace", &[]),
];

const SETTINGS: [&str; 12] = [
    "appendonly",
    "cluster-enabled",
    "cluster-require-full-coverage",
    "databases",
    "maxmemory-policy",
    "notify-keyspace-events",
    "proto-max-bulk-len",
    "replica-read-only",
    "save",
    "slave-read-only",
    "tcp-keepalive",
    "timeout",
];

pub fn info(ctx: Ctx, space: Rc<Space>, args: Vec<Str>) -> Result<()> {
    let is_loading = ctx.state().intersects(State::LOADING);
    reply_when_done(ctx, Work::Reading, async move {
        let asked = |name: &str| args[1..].iter().any(|arg| is_word(arg.bytes(), name));
        let everything = args.len() == 1 || ["all", "default", "everything"].into_iter().any(asked);
        let mut sections = Vec::new();
        for (name, fields) in SECTIONS.into_iter().filter(|(name, _)| everything || asked(name)) {
            let mut text = format!("# {name}\r\n");
            if name == "Keyspace" && !is_loading {
                for KeyspaceFigures { db, keys, expires, avg_ttl } in keyspace_figures(&space) {
                    _ = write!(text, "db{db}:keys={keys},expires={expires},avg_ttl={avg_ttl}\r\n");
                }
            }
            own_figures(name, &space)
                .into_iter()
                .chain(channels::figures(name, Some(&space)))
                .for_each(|(field, figure)| _ = write!(text, "{field}:{figure}\r\n"));
            if !fields.is_empty() {
                let native = Ctx::background().call(c"INFO", &[name.as_bytes()])?.get().text();
                text.extend(
                    native.split_inclusive('\n').filter(|line| {
                        line.split_once(':').is_some_and(|(field, _)| fields.contains(&field))
                    }),
                );
            }
            sections.push(text);
        }
        Ok(Value::Text(sections.join("\r\n").into()))
    })
}

fn own_figures(section: &str, space: &Space) -> Vec<(&'static str, u64)> {
    let account = &space.account;
    match section {
        "Clients" => vec![("connected_clients", client_count(space))],
        "Memory" => {
            vec![("used_memory", account.memory()), ("maxmemory", account.limits().maxmemory)]
        }
        "Stats" => vec![("total_commands_processed", account.commands.get())],
        _ => Vec::new(),
    }
}

pub fn client_count(space: &Space) -> u64 {
    let user = space.user();
    if host::knows_callers() && tenants::live(&user).is_none() {
        return session::all().iter().filter(|session| session.credential().name.bytes() == user).count()
            as u64;
    }
    tenants::client_count(&user)
}

pub fn clients(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let (reply, user) = (ctx.call_with(c"CLIENT", CallFlags::empty(), &args[1..]).ok()?, space.user());
    let own = reply
        .get()
        .bytes()
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| client_field(line, "user") == Some(&user));
    ctx.reply(&Value::Text(own.flat_map(channels::amend_client_line).collect()));
    Ok(())
}

pub fn config(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let reply = ctx.call_with(c"CONFIG", CallFlags::empty(), &args[1..]).ok()?;
    let shown = reply.get().pairs().filter_map(|(name, value)| {
        let name = SETTINGS.into_iter().find(|known| name.bytes().eq_ignore_ascii_case(known.as_bytes()))?;
        let own = (name == "notify-keyspace-events").then(|| channels::event_letters(space));
        Some((name, own.as_deref().unwrap_or(value.bytes()).into()))
    });
    ctx.reply(&Value::Map(shown.collect()));
    Ok(())
}
