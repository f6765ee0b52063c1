//! Most commands come in a pipeline, and are plain data commands. What the
//! filter found out for one of them then holds for the next, and is kept here.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::catalogue::Commands;
use super::confine::{self, Call};
use super::session::Session;
use super::{argv, login};
use crate::error::Result;
use crate::host::{Global, Intercepted};
use crate::rewrite::{Entry, find_keys};
use crate::shadow::readthrough;

/// The last command that a client ran in its own namespace.
pub struct Home {
    pub call: Call,
    pub session: Rc<Session>,
}

#[derive(Default)]
struct Recent {
    /// The client of the last command and the `login::epoch`, unless that command changed something.
    caller: Cell<Option<(u64, u64)>>,
    confined: Cell<bool>,
    /// Set if the namespace is open and the client is in no transaction.
    home: RefCell<Option<Home>>,
}

static RECENT: Global<Recent> = Global::new();

pub fn remember(client: u64, confined: bool, home: Option<Home>) {
    let recent = RECENT.get();
    recent.caller.set(Some((client, login::epoch())));
    recent.confined.set(confined);
    recent.home.replace(home);
}

/// Returns whether commands may have gone by untouched since the last call.
#[inline]
pub fn forget() -> bool {
    RECENT.get().caller.take().is_some() && !RECENT.get().confined.get()
}

/// Does all that a plain command needs. For any other it does nothing, and returns false.
#[inline(always)]
pub fn take(
    command: &mut Intercepted,
    commands: &Commands,
    entry: Entry<'static>,
    client: u64,
) -> Result<bool> {
    let recent = RECENT.get();
    if recent.caller.get() != Some((client, login::epoch())) {
        Ok(false)
    } else if recent.confined.get() || entry.explicit {
        recent.home.borrow_mut().as_mut().map_or(Ok(false), |home| at_home(command, commands, entry, home))
    } else {
        Ok(entry.inert)
    }
}

#[inline(never)]
fn at_home(
    command: &mut Intercepted,
    commands: &Commands,
    entry: Entry<'static>,
    home: &mut Home,
) -> Result<bool> {
    let (Entry { spec, explicit, .. }, Home { call, session }) = (entry, home);
    if !spec.is_plain_data || !spec.accepts(command.count()) || (call.space.shadow && readthrough::is_on()) {
        return Ok(false);
    }
    let keys = find_keys(spec, command);
    argv::add_prefix(command, &keys, &call.space.prefix);
    call.spec = spec;
    match confine::admit_in_place(command, &keys, call, session)? {
        None => confine::finish_in_place(command, commands, spec, explicit),
        Some(origin) => confine::finish_by_relay(command, commands, Call { origin, ..call.clone() }, session),
    }
    Ok(true)
}
