//! What the module API does not tell of the server's memory, and what freeing some of it takes.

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
