//! One call of a tenant's `SCAN`. The cursor is the server's own.

use super::scan::{count_names, names, step};
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, Str};
use crate::namespace::{Prefix, Stored};
use crate::rewrite::{is_word, parse_integer};

/// A call looks at no fewer keys than this before it comes back short, so that a small tenant on
/// a large server finishes in few calls.
const LEAST_EFFORT: u64 = 2_000;

/// And at no more than this, whatever its `COUNT`, so that it cannot stall its neighbours.
const MOST_EFFORT: u64 = 20_000;

pub fn scan_page(ctx: Ctx, prefix: &Prefix, args: &[Arg]) -> Result<()> {
    let (mut pattern, mut wanted, mut options) = (b"*".as_slice(), 10, Vec::new());
    for option in args[2..].chunks(2) {
        let [name, value] = option else { return Err(Error::SYNTAX) };
        match name.bytes() {
            name if is_word(name, "match") => pattern = value.bytes(),
            name if is_word(name, "count") => {
                let count = parse_integer(value.bytes()).ok_or(Error::NOT_AN_INTEGER)?;
                wanted = u64::try_from(count).ok().filter(|&count| count > 0).ok_or(Error::SYNTAX)?;
            }
            word if is_word(word, "type") => options = vec![name.hold(), value.hold()],
            _ => return Err(Error::SYNTAX),
        }
    }
    let pattern = Str::new(&prefix.pattern(pattern));
    let effort = wanted.clamp(LEAST_EFFORT, MOST_EFFORT);
    let (mut cursor, mut pages, mut found, mut examined) = (args[1].bytes().to_vec(), Vec::new(), 0, 0);
    loop {
        // Steps start at COUNT and double, so a tenant that fills the server gets what it asked for.
        let count = wanted.max(examined).min(effort - examined);
        let page;
        (cursor, page) = step(ctx, &cursor, &pattern, count, &options)?;
        found += count_names(&page);
        examined += count;
        pages.push(page);
        if cursor == b"0" || found >= wanted || examined >= effort {
            break;
        }
    }
    let mut logical = Vec::with_capacity(found as usize);
    for page in &pages {
        logical.extend(names(page).filter_map(|name| prefix.strip(Stored(name))));
    }
    ctx.begin_array(2);
    ctx.reply_bulk(&cursor);
    ctx.begin_array(logical.len());
    logical.iter().for_each(|name| ctx.reply_bulk(name.0));
    Ok(())
}
