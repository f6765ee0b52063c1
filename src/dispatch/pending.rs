//! Hands the relay a command from a client without a connection: a script, or another module.
//!
//! Such a command runs right after the filter, so one slot can hold all that the relay must know,
//! and only the command's name changes. No more may: Valkey 9.1.0 writes past the end of a script's
//! arguments when a filter adds to them after another edit.

use std::cell::Cell;

use super::confine::{CLASSES, Call, Class};
use super::unresolved::Asked;
use crate::error::Error;
use crate::host::{Arg, Global, Intercepted, Str};
use crate::rewrite::Spec;

pub enum Pending {
    /// From a script in a namespace, with stored keys.
    Resolved(Call),
    Unresolved(Asked),
    /// A plain `MOVE` or `COPY` to another database.
    CrossDatabase(&'static Spec),
    Refused(Error),
}

static SLOT: Global<Cell<Option<(Str, Pending)>>> = Global::new();

/// The name of a command without keys that stands in for this one.
pub fn stand_in(spec: Option<&Spec>) -> Str {
    Str::new(spec.map_or(&CLASSES[0], Class::of).stand_in.as_bytes())
}

/// `name` must be a string of its own, as the relay will know the command by its identity.
pub fn send(command: &mut Intercepted, name: Str, pending: Pending) {
    command.replace(0, name.arg().hold());
    SLOT.get().set(Some((name, pending)));
}

#[inline]
pub fn take(name: Arg) -> Option<Pending> {
    SLOT.get().take().filter(|(sent, _)| sent.arg().identity() == name.identity()).map(|(_, pending)| pending)
}
