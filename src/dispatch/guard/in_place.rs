//! Guarded writes that the server can run by itself.

use std::cell::{Cell, RefCell};

use super::{Targets, Write};
use crate::error::Result;
use crate::host::{self, Global, Intercepted, SharedStr, Str};
use crate::rewrite::{Growth, KeyUse, Spec, TtlEdit, TtlPolicy, ttl_edit};
use crate::spaces::Space;
use crate::usage::expiry::Watch;

/// What makes a command obey the TTL policy.
#[derive(Clone, Copy)]
pub enum Edit {
    None,
    AppendDeadline(i64, TtlPolicy),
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
    keep: SharedStr,
    last: RefCell<(i64, SharedStr)>,
}

impl Default for Deadline {
    fn default() -> Self {
        Self {
            option: SharedStr::new(b"PXAT"),
            keep: SharedStr::new(b"KEEPTTL"),
            last: RefCell::new((0, SharedStr::new(b"0"))),
        }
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
        TtlEdit::AppendDeadline(deadline) => Some(Edit::AppendDeadline(deadline, policy)),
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
            // Such as the source of an `LMOVE`, which it never creates.
            let is_source = write.targets().len() > 1 && target.usage.contains(KeyUse::DELETE);
            if !is_right || (!is_source && watched.replace(target.index).is_some() && watch.is_some()) {
                return Ok(false);
            }
        }
    }
    write.admit(watch.is_none())?;
    write.charge(command);
    let watched = match edit {
        Edit::None => None,
        Edit::Watch(policy) => watched.map(|index| (index, policy)),
        Edit::Lower(index, limit) => {
            command.replace(index, Str::from_int(limit));
            None
        }
        Edit::AppendDeadline(deadline, policy) if has_nearly(write, deadline, policy) => {
            command.insert(command.count(), DEADLINE.get().keep.share());
            Some((1, policy))
        }
        Edit::AppendDeadline(deadline, _) => {
            append_deadline(command, deadline);
            None
        }
    };
    if let (Some((index, policy)), Some(watch)) = (watched, watch) {
        drop(watch.take());
        watch.set(Some(Watch::new(command.arg(index), policy)));
    }
    Ok(true)
}

/// Whether a shadow key has used no more than a hundredth of the cap. Keeping its TTL then costs
/// the server far less than setting a new one.
#[inline(always)]
fn has_nearly(write: &Write<impl Targets>, deadline: i64, policy: TtlPolicy) -> bool {
    let held = write.targets().first().and_then(|target| target.state?.deadline);
    write.call.space.shadow
        && policy.max == Some(policy.default)
        && held.is_some_and(|held| held <= deadline && (deadline - held) * 100 <= policy.default)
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
