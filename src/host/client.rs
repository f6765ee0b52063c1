//! What the module API cannot do to a connection, or tell of a script.

use super::exported::{RawClient, client, exported};

/// Whether the server has all that it takes to run a script in a namespace.
pub fn can_confine_scripts() -> bool {
    let server = exported();
    server.scriptIsRunning.is_some()
        && server.scriptIsTimedout.is_some()
        && server.scriptGetCaller.is_some()
        && server.lookupClientByID.is_some()
        && server.protectClient.is_some()
        && server.unprotectClient.is_some()
}

#[inline(always)]
pub fn script_is_running() -> bool {
    // SAFETY: takes no arguments.
    exported().scriptIsRunning.is_some_and(|ask| unsafe { ask() } != 0)
}

/// Whether the running script is past `busy-reply-threshold`, so that connections are read beside it.
#[inline]
pub fn script_is_slow() -> bool {
    // SAFETY: takes no arguments.
    exported().scriptIsTimedout.is_some_and(|ask| unsafe { ask() } != 0)
}

/// Whether the server reads commands in the middle of a slow script or another module's command. It
/// then rejects most of them, or puts them off. True if it does not say.
#[inline(always)]
pub fn is_yielding() -> bool {
    // SAFETY: takes no arguments.
    exported().isInsideYieldingLongCommand.is_none_or(|ask| unsafe { ask() } != 0)
}

/// Whether a connection carries another server's data, as that of Valkey's slot migration does.
pub fn is_from_a_server(id: u64) -> bool {
    // SAFETY: the client was just found.
    client(id).zip(exported().mustObeyClient).is_some_and(|(client, ask)| unsafe { ask(client) } != 0)
}

/// Tells one client from all others that exist at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ClientIdentity(RawClient);

impl ClientIdentity {
    pub fn of_connection(id: u64) -> Option<Self> {
        client(id).map(Self)
    }

    /// The client that has started the running script.
    #[inline]
    pub fn of_script_caller() -> Option<Self> {
        // SAFETY: a script is running, which is all that the server asserts.
        script_is_running().then(|| unsafe { exported().scriptGetCaller?() })?.map(Self)
    }
}

/// Runs `work` from within a command of that connection, and keeps the server from reading from
/// the connection or freeing it meanwhile.
pub fn protecting<T>(id: u64, work: impl FnOnce() -> T) -> T {
    struct Unprotect(RawClient);
    impl Drop for Unprotect {
        fn drop(&mut self) {
            if let Some(unprotect) = exported().unprotectClient {
                // SAFETY: the server does not free a protected client.
                unsafe { unprotect(self.0) }
            }
        }
    }
    let _protected = client(id).zip(exported().protectClient).map(|(client, protect)| {
        // SAFETY: the client was just found.
        unsafe { protect(client) };
        Unprotect(client)
    });
    work()
}

/// Has the server look at a connection's unread input again in its next round. For the event before
/// the server sleeps, when no I/O thread is reading for a client that has just been unblocked.
pub fn reprocess(id: u64) {
    if let Some((client, queue)) = client(id).zip(exported().queueClientForReprocessing) {
        // SAFETY: the client was just found, and the server takes it off the queue if it goes.
        unsafe { queue(client) };
    }
}
