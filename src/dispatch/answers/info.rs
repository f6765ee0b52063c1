//! `INFO` as a private server would give it to clients and monitoring tools, with nothing of a neighbour.

use std::fmt::Write;
use std::rc::Rc;
use std::time::Instant;

use super::clients;
use crate::channels;
use crate::error::Result;
use crate::host::{Arg, Ctx, State, Value};
use crate::rewrite::is_word;
use crate::spaces::listing::{KeyspaceFigures, keyspace_figures};
use crate::spaces::{self, Space};
use crate::usage::cpu;

/// Each section with the fields that are passed on from the server's own.
const SECTIONS: [(&str, &str); 9] = [
    (
        "Server",
        "redis_version server_name valkey_version redis_mode server_mode os arch_bits run_id tcp_port \
         server_time_usec uptime_in_seconds uptime_in_days hz",
    ),
    ("Clients", ""),
    ("Memory", ""),
    (
        "Persistence",
        "loading async_loading aof_enabled rdb_bgsave_in_progress rdb_last_save_time rdb_last_bgsave_status \
         aof_rewrite_in_progress aof_last_bgrewrite_status aof_last_write_status",
    ),
    ("Stats", ""),
    (
        "Replication",
        "role connected_slaves master_host master_port master_link_status master_sync_in_progress slave_read_only",
    ),
    ("CPU", ""),
    ("Cluster", "cluster_enabled"),
    ("Keyspace", ""),
];

/// A count that took a walk over all connections is shown again for this many times as long as that
/// took: every connection of some libraries starts with `INFO`.
const REUSE_FACTOR: u32 = 100;

pub fn info(ctx: Ctx, space: &Rc<Space>, args: &[Arg]) -> Result<()> {
    let asked = |name: &str| args[1..].iter().any(|arg| is_word(arg.bytes(), name));
    let everything = args.len() == 1 || ["all", "default", "everything"].into_iter().any(asked);
    let mut sections = Vec::new();
    for (name, passed_on) in SECTIONS.into_iter().filter(|(name, _)| everything || asked(name)) {
        let mut text = format!("# {name}\r\n");
        if !passed_on.is_empty() {
            let native = ctx.call(c"INFO", &[name.as_bytes()])?.get().text();
            let is_shown = |field| passed_on.split(' ').any(|shown| shown == field);
            let lines = native.split_inclusive('\n');
            text.extend(lines.filter(|line| line.split_once(':').is_some_and(|(field, _)| is_shown(field))));
        }
        for (field, figure) in numbers(name, space).into_iter().chain(channels::figures(name, Some(space))) {
            _ = write!(text, "{field}:{figure}\r\n");
        }
        write_other_lines(&mut text, name, ctx, space);
        sections.push(text);
    }
    ctx.reply(&Value::Text(sections.join("\r\n").into()));
    Ok(())
}

fn numbers(section: &str, space: &Rc<Space>) -> Vec<(&'static str, u64)> {
    let (account, limits) = (&space.account, space.limits());
    match section {
        "Clients" => {
            let limit = Some(("maxclients", limits.maxclients)).filter(|_| limits.maxclients > 0);
            let counts = [("connected_clients", clients::count(space)), ("blocked_clients", blocked(space))];
            counts.into_iter().chain(limit).collect()
        }
        "Memory" => vec![("used_memory", spaces::memory_of(space)), ("maxmemory", limits.maxmemory)],
        "Stats" => {
            cpu::settle();
            vec![
                ("total_connections_received", space.view.closed_clients.get() + clients::count(space)),
                ("total_commands_processed", account.commands.get()),
                ("instantaneous_ops_per_sec", space.cpu.recent().commands_per_second.round() as u64),
                ("expired_keys", account.expired.get()),
                ("evicted_keys", account.evicted.get()),
            ]
        }
        _ => Vec::new(),
    }
}

fn write_other_lines(text: &mut String, section: &str, ctx: Ctx, space: &Space) {
    let mut line = |field: &str, value: &dyn std::fmt::Display| _ = write!(text, "{field}:{value}\r\n");
    match section {
        "Memory" => {
            line("used_memory_human", &for_people(space.account.memory()));
            line("maxmemory_human", &for_people(space.limits().maxmemory));
            line("maxmemory_policy", &space.account.policy().name());
        }
        // The meter cannot tell the kernel's part from the rest.
        "CPU" => {
            cpu::settle();
            line("used_cpu_sys", &"0.000000");
            line("used_cpu_user", &format_args!("{:.6}", space.cpu.used_usec() as f64 / 1e6));
        }
        "Keyspace" if !ctx.state().intersects(State::LOADING) => {
            for KeyspaceFigures { db, keys, expires, avg_ttl } in keyspace_figures(space) {
                line(&format!("db{db}"), &format_args!("keys={keys},expires={expires},avg_ttl={avg_ttl}"));
            }
        }
        _ => {}
    }
}

/// In the server's own format, such as `1.50M`.
fn for_people(bytes: u64) -> String {
    match bytes.max(1).ilog(1024).min(5) {
        0 => format!("{bytes}B"),
        power => {
            format!("{:.2}{}", bytes as f64 / 1024_f64.powi(power as i32), b" KMGTP"[power as usize] as char)
        }
    }
}

fn blocked(space: &Space) -> u64 {
    if Ctx::background().info_numbers(c"clients", [c"blocked_clients"]) == [0] {
        return 0;
    }
    let started = Instant::now();
    if let Some((count, _)) = space.view.blocked_clients.get().filter(|&(_, until)| started < until) {
        return count;
    }
    let lines = clients::own_lines(space, &[]).unwrap_or_default();
    let count = lines.iter().filter(|line| clients::has_flag(line, b'b')).count() as u64;
    let is_costly = started.elapsed().as_millis() >= 1;
    space.view.blocked_clients.set(is_costly.then(|| (count, started + started.elapsed() * REUSE_FACTOR)));
    count
}
