//! Passes a reply on, with logical names where it had stored ones.

use super::data::Outcome;
use crate::dispatch::call::Call;
use crate::host::{Ctx, ReplyKind, ReplyRef, Value};
use crate::rewrite::Shape;
use crate::spaces::Space;

pub fn reply(ctx: Ctx, call: &Call, outcome: &Outcome) {
    let (space, reply) = match outcome {
        Outcome::Called(reply) => (&call.space, reply),
        Outcome::Integer(number) => return ctx.reply(&Value::Integer(*number)),
        Outcome::Parked => return,
        Outcome::AwaitsCopies(large) => return ctx.reply_error(large[0].refusal().line().as_bytes()),
    };
    match (call.spec.rule.reply, reply.error()) {
        (Shape::Streams | Shape::InErrors, Some(line)) => ctx.reply_error(&without_prefix(line, space)),
        (Shape::Popped, None) if !reply.is_null() => named_first(ctx, space, reply.get()),
        (Shape::Streams, None) if !reply.is_null() => streams(ctx, space, reply.get()),
        _ => ctx.forward(reply.get()),
    }
}

/// With read-through, the name may be that of a production key.
fn logical<'k>(space: &Space, name: &'k [u8]) -> &'k [u8] {
    space.prefix.strip(name).or_else(|| space.production.strip(name)).map_or(name, |logical| logical.bytes())
}

fn named_first(ctx: Ctx, space: &Space, list: ReplyRef) {
    ctx.begin_array(list.count());
    let mut items = list.items();
    items.next().inspect(|name| ctx.reply_bulk(logical(space, name.bytes())));
    items.for_each(|item| ctx.forward(item));
}

fn streams(ctx: Ctx, space: &Space, streams: ReplyRef) {
    if streams.kind() == ReplyKind::Map {
        ctx.begin_map(streams.count());
        for (name, entries) in streams.pairs() {
            ctx.reply_bulk(logical(space, name.bytes()));
            ctx.forward(entries);
        }
    } else {
        ctx.begin_array(streams.count());
        streams.items().for_each(|stream| named_first(ctx, space, stream));
    }
}

/// Errors about a consumer group quote its key.
fn without_prefix(line: &[u8], space: &Space) -> Vec<u8> {
    let quoted_key = [b"No such key '".as_slice(), b"for key name '"]
        .into_iter()
        .find_map(|lead| Some(memchr::memmem::find(line, lead)? + lead.len()));
    quoted_key.map_or_else(|| line.to_vec(), |at| [&line[..at], logical(space, &line[at..])].concat())
}
