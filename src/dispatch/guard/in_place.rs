//! Guarded writes that the server can run by itself.

use std::cell::{Cell, RefCell};

use super::Write;
use crate::dispatch::confine::Call;
use crate::dispatch::space::Space;
use crate::error::Result;
use crate::host::{self, Global, Intercepted, SharedStr, Str};
use crate::rewrite::{Growth, KeyUse, Keys, Spec, TtlEdit, TtlPolicy, ttl_edit};
use crate::usage::expiry::Watch;

/// What makes a command obey the TTL policy; `None` if there is none to obey.
pub type Edit = Option<(TtlPolicy, TtlEdit)>;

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
    let edit = space.ttl_policy().map(|policy| (policy, ttl_edit(spec, command, policy, host::now_ms())));
    let needs_relay = matches!(edit, Some((_, TtlEdit::Unknown | TtlEdit::NxToLt(_))))
        || spec.rule.growth == Growth::Opaque;
    (!needs_relay).then_some(edit)
}

/// Admits, books and edits a write that is about to run. False, with nothing done, if the state of
/// its keys calls for the relay. A connection passes the place for its `Watch`. A script has none:
/// its next call would find the new key still without a TTL.
#[inline]
pub fn try_in_place(
    command: &mut Intercepted,
    keys: &Keys,
    call: &Call,
    edit: Edit,
    db: i32,
    watch: Option<&Cell<Option<Watch>>>,
) -> Result<bool> {
    let write = Write::inspect(command, keys, call, db, matches!(edit, Some((_, TtlEdit::Keeps))))?;
    let mut watched = None;
    if let Some((policy, TtlEdit::Keeps)) = edit {
        for target in write.targets.iter().filter(|target| !target.usage.contains(KeyUse::RM)) {
            let is_right = target
                .state
                .map_or(watch.is_some(), |state| policy.correction(state.deadline, host::now_ms()).is_none());
            if !is_right || (watched.replace((target.index, policy)).is_some() && watch.is_some()) {
                return Ok(false);
            }
        }
    }
    write.admit(watch.is_none())?;
    write.charge(command);
    if let (Some((index, policy)), Some(watch)) = (watched, watch) {
        watch.set(Some(Watch::new(command.arg(index), policy)));
    }
    match edit {
        Some((_, TtlEdit::AppendDeadline(deadline))) => append_deadline(command, deadline),
        Some((_, TtlEdit::Lower(index, limit))) => command.replace(index, Str::from_int(limit)),
        _ => {}
    }
    Ok(true)
}

/// An absolute time, which spares the server rewriting the command for its replicas.
#[inline]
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
