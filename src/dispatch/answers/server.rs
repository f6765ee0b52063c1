//! `CONFIG GET`: the settings that client libraries ask for, as they apply to the namespace.

use crate::channels;
use crate::error::Result;
use crate::host::{Arg, CallFlags, Ctx, Value};
use crate::spaces::Space;

const SETTINGS: [&str; 13] = [
    "appendonly",
    "cluster-enabled",
    "cluster-require-full-coverage",
    "databases",
    "maxmemory",
    "maxmemory-policy",
    "notify-keyspace-events",
    "proto-max-bulk-len",
    "replica-read-only",
    "save",
    "slave-read-only",
    "tcp-keepalive",
    "timeout",
];

pub fn config(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let reply = ctx.call_with(c"CONFIG", CallFlags::empty(), &args[1..]).ok()?;
    let shown = reply.get().pairs().filter_map(|(name, value)| {
        let name = SETTINGS.into_iter().find(|known| name.bytes().eq_ignore_ascii_case(known.as_bytes()))?;
        let value = match name {
            "maxmemory" => space.limits().maxmemory.to_string().into(),
            "maxmemory-policy" => space.account.policy().name().into(),
            "notify-keyspace-events" => channels::event_letters(space),
            _ => value.bytes().into(),
        };
        Some((name, Value::Bulk(value)))
    });
    ctx.reply(&Value::Map(shown.collect()));
    Ok(())
}
