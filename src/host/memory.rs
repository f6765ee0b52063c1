//! What the module API does not tell of the server's memory, and what freeing some of it takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::exported::{client, exported};
use super::{Ctx, State};

/// Memory in use as `maxmemory` counts it: without the buffers for replicas and the AOF.
pub fn counted() -> u64 {
    // SAFETY: takes no arguments.
    let buffers = exported().freeMemoryGetNotCountedMemory.map_or(0, |ask| unsafe { ask() });
    super::used_memory().unwrap_or(0).saturating_sub(buffers as u64)
}

/// Whether a background thread is still freeing large values.
pub fn is_being_freed() -> bool {
    // SAFETY: takes no arguments.
    exported().lazyfreeGetPendingObjectsCount.is_some_and(|ask| unsafe { ask() } > 0)
}

/// The bytes of replies that a connection has yet to read; `None` if it has gone.
#[inline]
pub fn unread_replies(id: u64) -> Option<u64> {
    // SAFETY: the client was just found.
    Some(unsafe { exported().getClientOutputBufferMemoryUsage?(client(id)?) } as u64)
}

/// Closes a connection before the server next sleeps, without sending what it has not read.
pub fn cut_off(id: u64) {
    if let Some((client, free)) = client(id).zip(exported().freeClientAsync) {
        // SAFETY: the client was just found, and is only marked here.
        unsafe { free(client) }
    }
}

/// Surrounds a call that may come from the filter. The server takes that for a command of its own, and
/// sends what is pending at its end: while the call has replication turned off, so it would be lost.
pub(super) struct Unit(());

static HAS_CALLED: AtomicBool = AtomicBool::new(false);

/// For the end of the filter. An event of such a call may be for the very client in the filter, and the server
/// holds that message back until its command has run. It aborts if the command is queued or rejected instead.
#[inline(always)]
pub(super) fn deliver_held_messages(id: impl FnOnce() -> Option<u64>) {
    if HAS_CALLED.load(Relaxed) {
        HAS_CALLED.store(false, Relaxed);
        if let Some((client, finish)) = id().and_then(client).zip(exported().afterCommand) {
            // SAFETY: the client was just found. Within any command, the server leaves all as it is.
            unsafe { finish(client) }
        }
    }
}

impl Unit {
    #[inline]
    pub(super) fn enter() -> Self {
        HAS_CALLED.store(true, Relaxed);
        if let (Some(enter), Some(_)) = (exported().enterExecutionUnit, exported().exitExecutionUnit) {
            // SAFETY: counts a level, and at the first reads the clock as a command does. `drop` undoes it.
            unsafe { enter(1, 0) }
        }
        Self(())
    }
}

impl Drop for Unit {
    #[inline]
    fn drop(&mut self) {
        let server = exported();
        if let (Some(_), Some(exit), Some(send)) =
            (server.enterExecutionUnit, server.exitExecutionUnit, server.postExecutionUnitOperations)
        {
            // SAFETY: the level of `enter`. Within any other, `send` does nothing.
            unsafe {
                exit();
                send();
            }
        }
    }
}

/// Sends what the filter has removed to the replicas and the AOF, as the server does after a command
/// or a timer. Its eviction aborts if anything is left. Does nothing in a script or a transaction.
pub fn propagate() {
    let server = exported();
    if let Some(send) = server.postExecutionUnitOperations.or(server.propagatePendingCommands)
        && !Ctx::background().state().intersects(State::IN_SCRIPT | State::IN_TRANSACTION)
    {
        // SAFETY: takes no arguments, and no command of ours is running.
        unsafe { send() }
    }
}
