//! Whether the server may ask the module for a command's keys.
//!
//! From release 8 on, I/O threads look for keys as they parse: those of Valkey in a cluster, those
//! of Redis anywhere. To ask a module they open a context, which ends the main thread's atomic step
//! and replicates its half-made commands. That crashes the server, whatever the module does.

use std::time::Duration;

use crate::cluster::in_cluster;
use crate::error::{Error, Result};
use crate::host::{self, Ctx};

const NO_THREADS: Error = Error::fixed(
    "ERR a cluster node needs io-threads 1, and CONFIG under its own name to check that: \
     this server's I/O threads crash when they ask a module for keys",
);

fn threads_would_ask() -> bool {
    let ctx = Ctx::background();
    ctx.server_setting(b"io-threads") != Some(1)
}

/// A standalone server can do without, since the relay checks the ACL itself. A cluster routes by them.
pub fn allowed() -> Result<bool> {
    match threads_would_ask() {
        true if in_cluster() => Err(NO_THREADS),
        unsafe_to_ask => Ok(host::knows_callers() && !unsafe_to_ask),
    }
}

/// Valkey can start threads while it runs, and a module cannot veto a setting.
pub fn threads_changed() {
    host::after(Duration::ZERO, || {
        if let Err(cause) = allowed() {
            host::log_warning(&format!("setting io-threads back: {}", cause.reason()));
            _ = Ctx::background().set_server_setting(b"io-threads", 1);
        }
    });
}
