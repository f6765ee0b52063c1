//! Most commands come in a pipeline, and need nothing but their prefix or not even that. What the
//! filter found out for one of them then holds for the next, and is kept here.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::catalogue::Commands;
use super::space::Space;
use super::{argv, confine, counters, guard, login};
use crate::error::Result;
use crate::host::{Global, Intercepted};
use crate::rewrite::{Entry, find_keys};
use crate::shadow::readthrough;

#[derive(Default)]
struct Recent {
    /// The client of the last command and the `login::epoch`, unless that command changed something.
    caller: Cell<Option<(u64, u64)>>,
    confined: Cell<bool>,
    /// Its own namespace, if that is open and the client is in no transaction.
    home: RefCell<Option<Rc<Space>>>,
}

static RECENT: Global<Recent> = Global::new();

pub fn remember(client: u64, confined: bool, home: Option<Rc<Space>>) {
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

/// Does all that the command needs, if that is little; otherwise nothing, and returns false.
#[inline(always)]
pub fn take(command: &mut Intercepted, commands: &Commands, entry: Entry, client: u64) -> Result<bool> {
    let recent = RECENT.get();
    if recent.caller.get() != Some((client, login::epoch())) {
        Ok(false)
    } else if recent.confined.get() || entry.explicit {
        recent.home.borrow().as_ref().map_or(Ok(false), |home| prefix_only(command, commands, entry, home))
    } else {
        Ok(entry.inert)
    }
}

#[inline(never)]
fn prefix_only(
    command: &mut Intercepted,
    commands: &Commands,
    Entry { spec, explicit, .. }: Entry,
    home: &Space,
) -> Result<bool> {
    let needs_more = guard::applies(spec, home) || (home.shadow && readthrough::is_on());
    if needs_more || !spec.needs_prefix_only || !spec.accepts(command.count()) {
        return Ok(false);
    }
    home.spend_command()?;
    argv::add_prefix(command, &find_keys(spec, command), &home.prefix);
    confine::run_in_place(command, commands, spec, explicit);
    counters().in_place.update(|count| count + 1);
    Ok(true)
}
