//! Where a command has its keys.
//!
//! Arguments that the command will reject are left for it to reject, in its own words. From the
//! first such argument on, all are prefixed, so that even a wrong guess cannot leave the namespace.

use smallvec::SmallVec;

use super::args::{Args, is_word, parse_integer};
use super::rule::{Effect, KeyRule};
use super::spec::{Find, KeySpec, KeyUse, Spec};

#[derive(Clone, Copy, Debug, Default)]
struct Run {
    first: u32,
    end: u32,
    step: u16,
    usage: KeyUse,
}

/// Positions of arguments. Runs, so that a hundred keys need no allocation.
#[derive(Debug, Default)]
pub struct Keys {
    /// Nearly every command has just this one.
    first: Run,
    more: SmallVec<[Run; 1]>,
    /// All that any of the runs is used for.
    usage: KeyUse,
}

struct Positions<'a> {
    run: Run,
    rest: &'a [Run],
}

impl Iterator for Positions<'_> {
    type Item = (usize, KeyUse);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.run.first >= self.run.end {
            self.run = *self.rest.split_off_first()?;
        }
        let index = self.run.first;
        self.run.first += u32::from(self.run.step);
        Some((index as usize, self.run.usage))
    }
}

impl Keys {
    /// The first argument alone.
    #[inline(always)]
    pub fn first(usage: KeyUse) -> Self {
        Self { first: Run { first: 1, end: 2, step: 1, usage }, more: SmallVec::new(), usage }
    }

    /// Every argument that gets the prefix.
    #[inline]
    pub fn all(&self) -> impl Iterator<Item = (usize, KeyUse)> {
        Positions { run: self.first, rest: &self.more }
    }

    /// Those of them that name a key.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = (usize, KeyUse)> {
        self.all().filter(|(_, usage)| usage.is_key())
    }

    #[inline]
    pub fn any(&self, usage: KeyUse) -> bool {
        self.usage.intersects(usage)
    }

    pub(super) fn push(&mut self, index: usize, usage: KeyUse) {
        self.push_run(index, index + 1, 1, usage);
    }

    #[inline]
    fn push_run(&mut self, first: usize, end: usize, step: usize, usage: KeyUse) {
        // The server counts arguments in 31 bits.
        let run =
            Run { first: first as u32, end: end as u32, step: step.clamp(1, u16::MAX.into()) as u16, usage };
        self.usage |= usage;
        if self.first.step == 0 { self.first = run } else { self.push_more(run) }
    }

    #[inline(never)]
    fn push_more(&mut self, run: Run) {
        self.more.push(run);
    }

    fn give_up(&mut self, from: usize, args: &(impl Args + ?Sized)) {
        self.push_run(from, args.count(), 1, KeyUse::MALFORMED);
    }
}

/// The keys of a command whose arity has been checked.
#[inline(always)]
pub fn find_keys(spec: &Spec, args: &(impl Args + ?Sized)) -> Keys {
    match spec.only_key(args.count()) {
        Some(usage) => Keys::first(usage),
        None => by_rule(spec, args),
    }
}

#[inline(never)]
fn by_rule(spec: &Spec, args: &(impl Args + ?Sized)) -> Keys {
    let mut keys = Keys::default();
    match spec.rule.keys {
        KeyRule::Declared => by_specs(&spec.key_specs, args, &mut keys),
        KeyRule::Instead(specs) => by_specs(specs, args, &mut keys),
        KeyRule::Sort => sort(args, spec.name == "sort", &mut keys),
        KeyRule::GeoRadius(options_at) => geo_radius(args, options_at, &mut keys),
        KeyRule::Streams => streams(spec, args, &mut keys),
    }
    keys
}

#[inline]
fn by_specs(specs: &[KeySpec], args: &(impl Args + ?Sized), keys: &mut Keys) {
    let count = args.count();
    for &KeySpec { find, usage } in specs {
        match find {
            Find::Range { index, last, step } => {
                let end = if last < 0 {
                    (count + 1).saturating_add_signed(last)
                } else {
                    count.min(index + last as usize + 1)
                };
                keys.push_run(index, end, step, usage);
            }
            Find::Counted { index, count_at, first, step } => {
                let declared =
                    (index + count_at < count).then(|| parse_integer(args.at(index + count_at))).flatten();
                let end = declared.and_then(|keys| {
                    usize::try_from(keys).ok()?.checked_mul(step)?.checked_add(index + first)
                });
                match end.filter(|&end| end <= count) {
                    Some(end) => keys.push_run(index + first, end, step, usage),
                    None => keys.give_up(index + first, args),
                }
            }
            Find::Unknown => keys.give_up(1, args),
        }
    }
}

/// Walks options as the command's own parser does. `option` gets a word and its position, and
/// says how many arguments it takes. Returns the position of the first word that is no option.
pub fn walk_options(
    args: &(impl Args + ?Sized),
    mut at: usize,
    mut option: impl FnMut(&[u8], usize) -> Option<usize>,
) -> usize {
    while at < args.count() {
        match option(args.at(at), at) {
            Some(values) if at + values < args.count() => at += 1 + values,
            _ => break,
        }
    }
    at
}

pub fn among(arg: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| is_word(arg, word))
}

fn sort(args: &(impl Args + ?Sized), may_store: bool, keys: &mut Keys) {
    keys.push(1, KeyUse::RO);
    let end = walk_options(args, 2, |word, at| {
        if among(word, &["asc", "desc", "alpha"]) {
            return Some(0);
        }
        let value = (at + 1 < args.count()).then(|| args.at(at + 1))?;
        if is_word(word, "limit") {
            return Some(2);
        } else if may_store && is_word(word, "store") {
            keys.push(at + 1, KeyUse::OW);
        } else if (is_word(word, "by") && value.contains(&b'*'))
            || (is_word(word, "get") && !is_word(value, "#"))
        {
            keys.push(at + 1, KeyUse::PATTERN);
        } else if among(word, &["by", "get"]) {
            // Nothing to prefix, but the server asks for the same permission as for a pattern.
            keys.push_run(at + 1, at + 1, 1, KeyUse::PATTERN);
        } else {
            return None;
        }
        Some(1)
    });
    keys.give_up(end, args);
}

/// For `SORT`: the position of the `BY` whose pattern has no star, and so turns sorting off.
pub fn unsorted_option(args: &(impl Args + ?Sized)) -> Option<usize> {
    let mut found = None;
    walk_options(args, 2, |word, at| {
        if is_word(word, "by") && at + 1 < args.count() && !args.at(at + 1).contains(&b'*') {
            found = Some(at);
        }
        Some(if is_word(word, "limit") { 2 } else { among(word, &["by", "get", "store"]).into() })
    });
    found
}

fn geo_radius(args: &(impl Args + ?Sized), options_at: usize, keys: &mut Keys) {
    keys.push(1, KeyUse::RO);
    let end = walk_options(args, options_at, |word, at| {
        if among(word, &["store", "storedist"]) && at + 1 < args.count() {
            keys.push(at + 1, KeyUse::OW);
            return Some(1);
        }
        let is_flag = among(word, &["withdist", "withhash", "withcoord", "any", "asc", "desc"]);
        if is_flag { Some(0) } else { is_word(word, "count").then_some(1) }
    });
    keys.give_up(end, args);
}

/// The position after the options of `XREAD`, where `STREAMS` belongs.
pub(super) fn walk_stream_options(args: &(impl Args + ?Sized), mut on_block: impl FnMut(usize)) -> usize {
    walk_options(args, 1, |word, at| match word {
        _ if is_word(word, "block") => {
            on_block(at + 1);
            Some(1)
        }
        _ if among(word, &["count", "claim"]) => Some(1),
        _ if is_word(word, "group") => Some(2),
        _ => is_word(word, "noack").then_some(0),
    })
}

fn streams(spec: &Spec, args: &(impl Args + ?Sized), keys: &mut Keys) {
    let at = walk_stream_options(args, |_| {});
    if at == args.count() || !is_word(args.at(at), "streams") {
        return keys.give_up(at, args);
    }
    let rest = args.count() - at - 1;
    if rest % 2 == 1 {
        return keys.give_up(at + 1, args);
    }
    // A group's read changes the stream, though the server declares its keys as read.
    let usage = if spec.name == "xreadgroup" { KeyUse::RW | KeyUse::DELETE } else { KeyUse::RO };
    keys.push_run(at + 1, at + 1 + rest / 2, 1, usage);
}

/// For `MOVE` and `COPY … DB`: the position of the key that arrives in another database, and its number.
#[inline(always)]
pub fn other_database(spec: &Spec, args: &(impl Args + ?Sized)) -> Option<(usize, i32)> {
    (spec.rule.effect == Some(Effect::CrossDatabase)).then(|| database_option(spec, args))?
}

#[inline(never)]
fn database_option(spec: &Spec, args: &(impl Args + ?Sized)) -> Option<(usize, i32)> {
    let (key_at, mut number_at) = if spec.name == "move" { (1, Some(2)) } else { (2, None) };
    walk_options(args, 3, |word, at| {
        if is_word(word, "db") && at + 1 < args.count() {
            number_at = Some(at + 1);
            return Some(1);
        }
        Some(0)
    });
    Some((key_at, parse_integer(args.at(number_at?))?.try_into().ok()?))
}
