//! A namespace's part of the server's slow log, under logical names.

use super::clients;
use crate::dispatch::call::Call;
use crate::dispatch::label;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, ReplyRef, Value, client_field};
use crate::rewrite::{Catalogue, Keys, Kind, find_keys, is_word, parse_integer};
use crate::spaces::{self, Space};

/// The places in an entry.
const ID: usize = 0;
const COMMAND: usize = 3;
const ADDRESS: usize = 4;
const NAME: usize = 5;

/// The server keeps this many arguments at most, and the last then tells how many are missing.
const MOST_ARGUMENTS: usize = 32;

struct Entry<'r> {
    native: ReplyRef<'r>,
    command: Vec<&'r [u8]>,
    name: &'r [u8],
    /// It says whose it is. Any other may be an operator's command on the namespace's keys.
    is_labelled: bool,
}

pub fn reset(ctx: Ctx, space: &Space) {
    space.view.reset_slow_log();
    ctx.reply(&Value::ok());
}

/// `GET` and `LEN`.
pub fn read(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    let space = &*call.space;
    let most = match args[2..] {
        [] => 10,
        [count] => parse_integer(count.bytes())
            .filter(|&count| count >= -1)
            .ok_or(Error::fixed("ERR count should be greater than or equal to -1"))?
            as usize,
        _ => return Err(call.spec.wrong_arity()),
    };
    let (log, suffix) = (ctx.call(c"SLOWLOG", &[b"GET", b"-1"])?, label::suffix(space));
    let is_new =
        |entry: &ReplyRef| entry.item(ID).and_then(ReplyRef::integer) >= space.view.slow_log_from.get();
    let own = log
        .get()
        .items()
        .filter(is_new)
        .filter_map(|entry| own(entry, &call.commands.catalogue, space, &suffix));
    if is_word(args[1].bytes(), "len") {
        ctx.reply(&(own.count() as u64).into());
        return Ok(());
    }
    let entries: Vec<Entry> = own.take(most).collect();
    let connections = if entries.is_empty() { Vec::new() } else { clients::own_lines(space, &[])? };
    ctx.begin_array(entries.len());
    for entry in entries {
        let address = entry.native.item(ADDRESS).map(ReplyRef::bytes);
        let shows_sender =
            entry.is_labelled || connections.iter().any(|line| client_field(line, "addr") == address);
        reply(ctx, &entry, shows_sender);
    }
    Ok(())
}

fn own<'r>(native: ReplyRef<'r>, catalogue: &Catalogue, space: &Space, suffix: &[u8]) -> Option<Entry<'r>> {
    // The module's own calls, and those that it relays, come from a client without an address.
    if matches!(native.item(ADDRESS)?.bytes(), b"" | b"?:0") {
        return None;
    }
    let mut command: Vec<&[u8]> = native.item(COMMAND)?.items().map(ReplyRef::bytes).collect();
    let is_relayed = command.first()?.starts_with(b"ns.");
    if is_word(command[0], "ns.relay") {
        command.drain(..command.len().min(2));
    }
    let known = command.len().min(MOST_ARGUMENTS - 1);
    let spec = catalogue.request(catalogue.find(command.first()?), &command[..known]).ok()?.spec;
    if spec.has_twin() && command[0].len() > spec.word.count_bytes() {
        command[0] = &command[0][b"ns.".len()..];
    }
    let name = native.item(NAME)?.bytes();
    let unlabelled = name.strip_suffix(suffix);
    let keys = if spec.accepts(command.len()) { find_keys(spec, &command[..]) } else { Keys::default() };
    let is_own_key = |index: usize| spaces::owners(command[index]).any(|owner| owner.id == space.id);
    let mut named = keys.keys().map(|(index, _)| index).filter(|&index| index < known).peekable();
    // A script that the server ran by itself has its logical keys.
    let has_stored_keys = spec.rule.kind == Kind::Data || (is_relayed && spec.rule.kind == Kind::Script);
    let has_own_keys = has_stored_keys && named.peek().is_some() && named.all(is_own_key);
    // Any client can give itself such a name, so it counts only where the module would have added its own.
    let is_labelled = unlabelled.is_some() && matches!(spec.rule.kind, Kind::Script | Kind::Answer(_));
    if !is_labelled && !has_own_keys {
        return None;
    }
    if has_stored_keys {
        for (index, _) in keys.all() {
            command[index] = space.prefix.strip(command[index]).map_or(command[index], |key| key.bytes());
        }
    }
    Some(Entry { native, command, name: unlabelled.unwrap_or(name), is_labelled })
}

fn reply(ctx: Ctx, entry: &Entry, shows_sender: bool) {
    ctx.begin_array(entry.native.count());
    for (place, item) in entry.native.items().enumerate() {
        match place {
            COMMAND => ctx.reply(&Value::Array(entry.command.iter().map(|&word| word.into()).collect())),
            ADDRESS | NAME if !shows_sender => ctx.reply_bulk(b""),
            NAME => ctx.reply_bulk(entry.name),
            _ => ctx.forward(item),
        }
    }
}
