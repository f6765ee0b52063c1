//! Guarded writes that the server can run by itself.

use std::cell::{Cell, RefCell};

use super::{Targets, Write};
use crate::dispatch::space::Space;
use crate::error::Result;
use crate::host::{self, Global, Intercepted, SharedStr, Str};
use crate::rewrite::{Growth, KeyUse, Spec, TtlEdit, TtlPolicy, ttl_edit};
use crate::usage::expiry::Watch;

/// What makes a command obey the TTL policy.
#[derive(Clone, Copy)]
pub enum Edit {
    None,
    AppendDeadline(i64),
    Lower(usize, i64),
    /// Nothing, if its key has a TTL within this policy, or gets one when it is created.
    Watch(TtlPolicy),
}

impl Edit {
    /// Whether the keys must be looked at.
    #[inline]
    pub fn wants_state(self) -> bool {
        matches!(self, Self::Watch(_))
    }
}

/// The deadline is the same for all writes of one millisecond.
struct Deadline {
    option: SharedStr,
    last: RefCell<(i64, SharedStr)>,
}

impl Default for Deadline {
    fn default() -> Self {
        Self { option: SharedStr::new(b"PXAT"), last: RefCell::new((0, SharedStr::new(b"0"))) }
    }
}

static DEADLINE: Global<Deadline> = Global::new();

/// `None` if the command needs the relay, as far as its arguments tell.
#[inline(always)]
pub fn edit_for(command: &Intercepted, spec: &Spec, space: &Space) -> Option<Edit> {
    if spec.rule.growth == Growth::Opaque {
        return None;
    }
    let Some(policy) = space.ttl_policy() else { return Some(Edit::None) };
    match ttl_edit(spec, command, policy, host::now_ms) {
        TtlEdit::Obeys => Some(Edit::None),
        TtlEdit::AppendDeadline(deadline) => Some(Edit::AppendDeadline(deadline)),
        TtlEdit::Lower(index, limit) => Some(Edit::Lower(index, limit)),
        TtlEdit::Keeps => Some(Edit::Watch(policy)),
        TtlEdit::NxToLt | TtlEdit::Unknown => None,
    }
}

/// Admits, books and edits a write that is about to run. False, with nothing done, if the state of
/// its keys calls for the relay. A connection passes the place for its `Watch`. A script has none:
/// its next call would find the new key still without a TTL.
#[inline(always)]
pub fn try_in_place(
    command: &mut Intercepted,
    write: &Write<impl Targets>,
    edit: Edit,
    watch: Option<&Cell<Option<Watch>>>,
) -> Result<bool> {
    let mut watched = None;
    if let Edit::Watch(policy) = edit {
        for target in write.targets().iter().filter(|target| !target.usage.contains(KeyUse::RM)) {
            let is_right = target
                .state
                .map_or(watch.is_some(), |state| policy.correction(state.deadline, host::now_ms()).is_none());
            if !is_right || (watched.replace(target.index).is_some() && watch.is_some()) {
                return Ok(false);
            }
        }
    }
    write.admit(watch.is_none())?;
    write.charge(command);
    match (edit, watched.zip(watch)) {
        (Edit::AppendDeadline(deadline), _) => append_deadline(command, deadline),
        (Edit::Lower(index, limit), _) => command.replace(index, Str::from_int(limit)),
        (Edit::Watch(policy), Some((index, watch))) => {
            drop(watch.take());
            watch.set(Some(Watch::new(command.arg(index), policy)));
        }
        _ => {}
    }
    Ok(true)
}

/// An absolute time, which spares the server rewriting the command for its replicas.
fn append_deadline(command: &mut Intercepted, deadline: i64) {
    let shared = DEADLINE.get();
    let mut last = shared.last.borrow_mut();
    if last.0 != deadline {
        *last = (deadline, SharedStr::new(itoa::Buffer::new().format(deadline).as_bytes()));
    }
    let end = command.count();
    command.insert(end, shared.option.share());
    command.insert(end + 1, last.1.share());
}
