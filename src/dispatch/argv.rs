//! One view of a command, whether it is in the filter or in a handler, and the edits made to it.

use std::cell::RefCell;

use crate::host::{Arg, Global, Intercepted, Str};
use crate::namespace::{Logical, Prefix};
use crate::rewrite::Args;

pub trait Argv: Args {
    fn string(&self, index: usize) -> Arg<'_>;
}

pub trait Edit: Argv {
    fn put(&mut self, index: usize, value: Str);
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

impl Edit for Intercepted {
    #[inline(always)]
    fn put(&mut self, index: usize, value: Str) {
        self.replace(index, value);
    }
}

impl Edit for [Str] {
    fn put(&mut self, index: usize, value: Str) {
        self[index] = value;
    }
}

pub fn owned(args: &[Arg]) -> Vec<Str> {
    args.iter().map(|arg| arg.hold()).collect()
}

/// Where stored names are put together, so that the server's string is the only allocation.
static SCRATCH: Global<RefCell<Vec<u8>>> = Global::new();

/// The scratch space keeps no more than this after a huge key.
const SCRATCH_KEPT: usize = 64 * 1024;

#[inline(always)]
pub fn add_prefix(
    command: &mut (impl Edit + ?Sized),
    places: impl IntoIterator<Item = usize>,
    prefix: &Prefix,
) {
    let scratch = &mut *SCRATCH.get().borrow_mut();
    for index in places {
        let stored = Str::new(prefix.store(Logical(command.at(index)), scratch).0);
        command.put(index, stored);
    }
    if scratch.capacity() > SCRATCH_KEPT {
        *scratch = Vec::new();
    }
}
