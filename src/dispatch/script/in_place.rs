//! Scripts that the server runs by itself: those of the registry's logins, sent as they are.
//!
//! Their ACL lets them declare logical keys, and the server checks each call after its rewrite. So
//! the filter only opens a scope, which the next command to come outside a script closes. Should a
//! script ever run without its scope, that ACL refuses its calls.

use std::cell::Cell;

use super::{known, scope};
use crate::cluster;
use crate::dispatch::confine::Call;
use crate::dispatch::guard;
use crate::dispatch::session::Session;
use crate::error::Result;
use crate::host::{self, Ctx, Global, Intercepted, State, Str};
use crate::rewrite::{Args, find_keys};

/// Commands that a pause has put off run without passing the filter again, so one that starts a
/// script would find a scope still open. They have all run by the second tick after the pause.
static TICKS_TO_WAIT: Global<Cell<u8>> = Global::new();

/// To be called for every command that could start a script.
#[inline]
pub fn note_pause() {
    if host::is_paused() {
        TICKS_TO_WAIT.get().set(2);
    }
}

/// Whether a script may yet start without passing the filter.
pub fn may_be_put_off() -> bool {
    TICKS_TO_WAIT.get().get() > 0
}

pub fn tick() {
    scope::close();
    if may_be_put_off() {
        TICKS_TO_WAIT.get().update(|ticks| ticks - 1);
        note_pause();
    }
}

/// Takes a script of a connection in its own namespace, outside a transaction. False, with nothing
/// done, if it needs the relay. A cluster would look for the logical keys while a slot migrates.
pub fn try_in_place(command: &Intercepted, call: &Call, session: &Session) -> Result<bool> {
    note_pause();
    if !call.login.has_registry_acl()
        || cluster::in_cluster()
        || may_be_put_off()
        || !call.spec.accepts(command.count())
        || !known::ignores_the_acl(call.spec, command.at(1))
        || Ctx::background().state().contains(State::IN_SCRIPT)
    {
        return Ok(false);
    }
    call.space.spend_command()?;
    let db = session.database();
    let missing_keys = scope::missing_keys(call, || {
        let is_missing = |index| {
            let stored = Str::new(&call.space.prefix.pattern(command.at(index)));
            guard::look(db, stored.arg()).is_none()
        };
        find_keys(call.spec, command).keys().filter(|&(index, _)| is_missing(index)).count()
    });
    scope::open_in_place(call, db, missing_keys);
    Ok(true)
}
