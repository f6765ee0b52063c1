//! Subscribed mode on Redis 7.2, which exports no function that only enters or leaves it. The native
//! commands do that as their last step, so they are called in ways that make them do nothing else.

use std::cell::Cell;
use std::ffi::CStr;

use super::context::Ctx;
use super::exported::{self, RawClient, exported};
use super::global::Global;
use super::server::client_field;

static LEAVING: Global<Cell<Option<RawClient>>> = Global::new();

/// Does nothing, and returns false, for a client that holds arguments: `SUBSCRIBE` would take those for channels.
pub fn enter_while_idle(id: u64) -> bool {
    let line = Ctx::background().call(c"CLIENT", &[b"LIST", b"ID", id.to_string().as_bytes()]);
    let is_idle = line.is_ok_and(|line| client_field(line.get().bytes(), "argv-mem") == Some(b"0"));
    let functions = exported().subscribeCommand.zip(exported().pubsubUnsubscribeAllChannels);
    let Some((client, (subscribe, drop_channels))) = exported::client(id).zip(functions).filter(|_| is_idle)
    else {
        return false;
    };
    // SAFETY: a live client that runs no command. Empty arguments of one that it has sent in part would
    // become channels, which the second call drops.
    unsafe {
        subscribe(client);
        drop_channels(client, 0);
    }
    true
}

/// For the filter of that client's command, before any edit, and not beside a slow script. `sink` is a
/// command of ours whose handler calls [`leave_now`].
///
/// `UNSUBSCRIBE` writes confirmations. Within another command the server holds those back, and appends
/// them to that command's reply, which is dropped here.
pub fn leave_in_filter(id: u64, sink: &CStr) {
    LEAVING.get().set(exported::client(id));
    _ = Ctx::background().call(sink, &[]);
    LEAVING.get().set(None);
}

pub fn leave_now() {
    if let Some((client, unsubscribe)) = LEAVING.get().take().zip(exported().unsubscribeCommand) {
        // SAFETY: the client whose command is in the filter, with the arguments that it has sent.
        unsafe { unsubscribe(client) }
    }
}
