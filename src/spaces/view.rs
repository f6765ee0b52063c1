//! What a namespace's own `INFO` and `SLOWLOG` need beyond its account.

use std::cell::Cell;
use std::time::Instant;

use crate::host::Ctx;

#[derive(Default)]
pub struct View {
    /// The id of the first entry of the server's slow log that it may see.
    pub slow_log_from: Cell<Option<i64>>,
    pub closed_clients: Cell<u64>,
    /// The last count, and until when that will do.
    pub blocked_clients: Cell<Option<(u64, Instant)>>,
}

impl View {
    /// Before each command. What was logged before the first may be an earlier tenant's of the same name.
    #[inline]
    pub fn open(&self) {
        if self.slow_log_from.get().is_none() {
            self.reset_slow_log();
        }
    }

    #[cold]
    pub fn reset_slow_log(&self) {
        let log = Ctx::background().call(c"SLOWLOG", &[b"GET", b"1"]).ok();
        let newest = log.and_then(|log| log.get().item(0)?.item(0)?.integer());
        self.slow_log_from.set(Some(newest.map_or(0, |id| id + 1)));
    }
}
