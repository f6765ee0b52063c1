//! `PUBSUB`, for the channels of one namespace.

use crate::dispatch::session;
use crate::error::Result;
use crate::host::{self, Arg, Ctx, Value};
use crate::namespace::Stored;
use crate::settings::NEEDS_FILTER;
use crate::spaces::Space;

/// As with `PUBLISH`, a name that has the prefix already stays as it is.
fn stored(space: &Space, name: &[u8]) -> Vec<u8> {
    space.prefix.pattern(space.prefix.strip(Stored(name)).map_or(name, |logical| logical.0))
}

pub fn active(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let pattern = stored(space, args.get(2).map_or(b"*", |pattern| pattern.bytes()));
    // Further arguments are the server's to reject.
    let words: Vec<&[u8]> =
        [args[1].bytes(), &pattern].into_iter().chain(args.iter().skip(3).map(|arg| arg.bytes())).collect();
    let reply = ctx.call(c"PUBSUB", &words)?;
    let names = reply.get().items().filter_map(|name| space.prefix.strip(Stored(name.bytes())));
    ctx.reply(&Value::Array(names.map(|name| name.0.into()).collect()));
    Ok(())
}

pub fn subscribers(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let channels: Vec<Vec<u8>> = args[2..].iter().map(|name| stored(space, name.bytes())).collect();
    let words: Vec<&[u8]> = [args[1].bytes()].into_iter().chain(channels.iter().map(Vec::as_slice)).collect();
    let reply = ctx.call(c"PUBSUB", &words)?;
    let counts = reply.get().pairs().map(|(_, count)| Value::Integer(count.integer().unwrap_or(0)));
    ctx.reply(&Value::Array(
        args[2..].iter().zip(counts).flat_map(|(name, count)| [name.bytes().into(), count]).collect(),
    ));
    Ok(())
}

pub fn patterns(ctx: Ctx, space: &Space) -> Result<()> {
    if !host::knows_callers() {
        return Err(NEEDS_FILTER);
    }
    let mut patterns = foldhash::HashSet::default();
    for session in session::all() {
        patterns.extend(
            session
                .patterns
                .borrow()
                .iter()
                .filter(|pattern| space.prefix.strip(Stored(pattern)).is_some())
                .cloned(),
        );
    }
    ctx.reply(&(patterns.len() as u64).into());
    Ok(())
}
