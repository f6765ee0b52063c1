//! One call of a namespace's `SCAN`.

use super::space::Space;
use super::{ledger, walk};
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, KeyState, KeyType};
use crate::rewrite::{is_word, parse_integer};

/// A call looks at no fewer keys than this before it comes back short, so that a narrow pattern, or
/// a small namespace without an index, finishes in few calls.
const LEAST_EFFORT: u64 = 2_000;

/// And at no more than this, whatever its `COUNT`, so that it cannot stall its neighbours.
const MOST_EFFORT: u64 = 10_000;

const TYPES: [(&str, KeyType); 6] = [
    ("string", KeyType::String),
    ("list", KeyType::List),
    ("hash", KeyType::Hash),
    ("set", KeyType::Set),
    ("zset", KeyType::SortedSet),
    ("stream", KeyType::Stream),
];

fn has_type(ctx: Ctx, key: Arg, state: KeyState, wanted: &[u8]) -> bool {
    match TYPES.iter().find(|&&(_, kind)| kind == state.kind) {
        Some((name, _)) => is_word(wanted, name),
        None => ctx
            .call(c"TYPE", &[key.bytes()])
            .is_ok_and(|name| name.get().bytes().eq_ignore_ascii_case(wanted)),
    }
}

pub fn scan_page(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let mut cursor = btoi::btou(args[1].bytes()).map_err(|_| Error::fixed("ERR invalid cursor"))?;
    let (db, mut pattern, mut wanted, mut kind) = (ctx.database(), b"*".as_slice(), 10, None);
    for option in args[2..].chunks(2) {
        let [name, value] = option else { return Err(Error::SYNTAX) };
        match name.bytes() {
            name if is_word(name, "match") => pattern = value.bytes(),
            name if is_word(name, "count") => {
                let count = parse_integer(value.bytes()).ok_or(Error::NOT_AN_INTEGER)?;
                wanted = u64::try_from(count).ok().filter(|&count| count > 0).ok_or(Error::SYNTAX)?;
            }
            name if is_word(name, "type") => kind = Some(value.bytes()),
            _ => return Err(Error::SYNTAX),
        }
    }
    if let Some(kind) = kind.filter(|kind| !TYPES.iter().any(|(name, _)| is_word(kind, name))) {
        // Some servers reject a type that they do not know.
        ctx.call(c"SCAN", &[b"0", b"COUNT", b"1", b"TYPE", kind])?;
    }
    ledger::check_size(db);
    let (mut found, mut keys, mut examined) = (Vec::new(), Vec::new(), 0);
    loop {
        let count;
        (cursor, count) = walk::page(space, db, cursor, pattern, &mut keys)?;
        examined += count.max(1);
        found.extend(keys.drain(..).filter(|key| match walk::check(db, key.arg()) {
            Some(state) => kind.is_none_or(|kind| has_type(ctx, key.arg(), state, kind)),
            None => !walk::sees_all_keys(),
        }));
        if cursor == 0 || found.len() as u64 >= wanted || examined >= wanted.clamp(LEAST_EFFORT, MOST_EFFORT)
        {
            break;
        }
    }
    ctx.begin_array(2);
    ctx.reply_bulk(itoa::Buffer::new().format(cursor).as_bytes());
    ctx.begin_array(found.len());
    found.iter().for_each(|key| ctx.reply_bulk(space.logical(key.bytes())));
    Ok(())
}
