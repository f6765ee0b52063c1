//! A relayed script.

use super::data::MIGRATING;
use crate::dispatch::argv;
use crate::dispatch::call::{Call, Origin};
use crate::dispatch::script::scope;
use crate::error::{Error, Result};
use crate::host::{self, Arg, CallFlags, Ctx, Str};
use crate::rewrite::find_keys;

pub fn run(ctx: Ctx, call: &Call, stored: &[Arg]) -> Result<()> {
    if host::script_is_running() {
        return Err(Error::fixed("ERR This Redis command is not allowed from script"));
    } else if !host::can_confine_scripts() {
        return Err(Error::fixed(
            "ERR scripts cannot run in a namespace: this server was built without its symbols exported",
        ));
    } else if !matches!(call.origin, Origin::Transaction) {
        call.check_acl(ctx.database(), stored)?;
    }
    scope::note_source(stored[1].bytes());
    let (keys, mut args) = (find_keys(call.spec, stored), argv::owned(stored));
    for (index, _) in keys.all() {
        args[index] =
            Str::new(call.space.prefix.strip(stored[index].bytes()).expect("the key has the prefix").bytes());
    }
    // Past `busy-reply-threshold` the server serves other clients, and protects only the fake client that
    // called the script. If the real one then went or sent more, in the middle of our command, it would crash.
    let flags = CallFlags::REPLICATE | CallFlags::RESPECT_MAXMEMORY | CallFlags::CLIENT_PROTOCOL;
    let script = || {
        host::protecting(ctx.client_id(), || {
            ctx.call_script(&call.spec.word, flags, Str::as_args(&args[1..]))
        })
    };
    let reply = scope::within(call, &args, &keys, ctx.database(), script);
    // The server has looked for the logical keys, and they are never there.
    if reply.misrouted() {
        return Err(MIGRATING);
    }
    ctx.forward(reply.get());
    Ok(())
}
