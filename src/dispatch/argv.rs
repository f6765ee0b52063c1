//! One view of a command, whether it is in the filter or in a handler, and the edits made to it.

use std::cell::RefCell;

use crate::host::{Arg, Ctx, Global, Intercepted, SharedStr, Str};
use crate::namespace::Prefix;
use crate::policy::Edit;
use crate::rewrite::{Args, Keys, parse_integer};

pub trait Argv: Args {
    fn string(&self, index: usize) -> Arg<'_>;
}

pub trait Editable: Argv {
    fn put(&mut self, index: usize, value: Str);
    fn append(&mut self, value: Str);
    fn take_out(&mut self, index: usize);
}

macro_rules! argv {
    ($type:ty, $count:expr, |$this:ident, $index:ident| $string:expr, $bytes:expr) => {
        impl Args for $type {
            #[inline(always)]
            fn count(&self) -> usize {
                $count(self)
            }

            #[inline(always)]
            fn at(&self, $index: usize) -> &[u8] {
                let $this = self;
                $bytes
            }
        }

        impl Argv for $type {
            #[inline(always)]
            fn string(&self, $index: usize) -> Arg<'_> {
                let $this = self;
                $string
            }
        }
    };
}

argv!(Intercepted, Intercepted::count, |command, index| command.arg(index), command.bytes(index));
argv!([Arg<'_>], <[Arg]>::len, |args, index| args[index], args[index].bytes());
argv!([Str], <[Str]>::len, |strings, index| strings[index].arg(), strings[index].bytes());
argv!(Vec<Str>, Vec::len, |strings, index| strings[index].arg(), strings[index].bytes());

impl Editable for Intercepted {
    #[inline(always)]
    fn put(&mut self, index: usize, value: Str) {
        self.replace(index, value);
    }

    #[inline(always)]
    fn append(&mut self, value: Str) {
        self.insert(self.count(), value);
    }

    fn take_out(&mut self, index: usize) {
        self.remove(index);
    }
}

impl Editable for Vec<Str> {
    fn put(&mut self, index: usize, value: Str) {
        self[index] = value;
    }

    fn append(&mut self, value: Str) {
        self.push(value);
    }

    fn take_out(&mut self, index: usize) {
        self.remove(index);
    }
}

/// Drops the wrappers before the command's own name.
#[inline(always)]
pub fn unwrap(command: &mut Intercepted, start: usize) {
    (0..start).for_each(|_| command.remove(0));
}

/// The database that `SELECT` goes to with this argument, unless it fails.
pub fn database(number: &[u8]) -> Option<i32> {
    parse_integer(number)?.try_into().ok().filter(|&db| Ctx::on_database(db).is_some())
}

pub fn owned(args: &[Arg]) -> Vec<Str> {
    args.iter().map(|arg| arg.hold()).collect()
}

/// Where stored names are put together, so that the server's string is the only allocation.
static SCRATCH: Global<RefCell<Vec<u8>>> = Global::new();

/// The scratch space keeps no more than this after a huge key.
const SCRATCH_KEPT: usize = 64 * 1024;

#[inline(always)]
pub fn add_prefix(command: &mut impl Editable, keys: &Keys, prefix: &Prefix) {
    keys.all().for_each(|(index, _)| prefix_one(command, index, prefix));
}

#[inline(always)]
pub fn prefix_one(command: &mut impl Editable, index: usize, prefix: &Prefix) {
    let scratch = &mut *SCRATCH.get().borrow_mut();
    let stored = Str::new(prefix.join(command.at(index), scratch).bytes());
    command.put(index, stored);
    if scratch.capacity() > SCRATCH_KEPT {
        *scratch = Vec::new();
    }
}

struct Words {
    deadline_option: SharedStr,
    keep_ttl: SharedStr,
    /// The same for many writes in a row.
    deadline: RefCell<(i64, SharedStr)>,
}

impl Default for Words {
    fn default() -> Self {
        let [deadline_option, keep_ttl, zero] = [b"PXAT".as_slice(), b"KEEPTTL", b"0"].map(SharedStr::new);
        Self { deadline_option, keep_ttl, deadline: RefCell::new((0, zero)) }
    }
}

static WORDS: Global<Words> = Global::new();

fn deadline_word(deadline: i64) -> Str {
    let mut last = WORDS.get().deadline.borrow_mut();
    if last.0 != deadline {
        *last = (deadline, SharedStr::new(itoa::Buffer::new().format(deadline).as_bytes()));
    }
    last.1.share()
}

#[inline(always)]
pub fn apply(command: &mut impl Editable, edit: Edit) {
    match edit {
        Edit::None => {}
        Edit::AppendKeepTtl => command.append(WORDS.get().keep_ttl.share()),
        Edit::AppendDeadline(deadline) => {
            command.append(WORDS.get().deadline_option.share());
            command.append(deadline_word(deadline));
        }
        Edit::Deadline(index, deadline) => {
            command.put(index, WORDS.get().deadline_option.share());
            command.put(index + 1, deadline_word(deadline));
        }
        Edit::Number(index, number) => command.put(index, Str::from_int(number)),
        Edit::Remove(index) => command.take_out(index),
        Edit::Conditions(from, word) => {
            (from..command.count()).rev().for_each(|index| command.take_out(index));
            word.into_iter().for_each(|word| command.append(Str::new(word.as_bytes())));
        }
    }
}
