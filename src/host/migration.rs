//! Atomic slot migrations, which Redis and Valkey each tell of by functions of their own. For cluster nodes alone.

use std::ffi::c_int;

use super::exported::exported;

/// Whether this node is taking in slots.
#[inline]
pub fn is_importing() -> bool {
    let server = exported();
    // SAFETY: neither takes arguments.
    server.asmImportInProgress.is_some_and(|ask| unsafe { ask() } != 0)
        // SAFETY: as above.
        || server.clusterIsAnySlotImporting.is_some_and(|ask| unsafe { ask() })
}

/// Whether it is sending some.
pub fn is_exporting() -> bool {
    let server = exported();
    // SAFETY: neither takes arguments.
    server.asmMigrateInProgress.is_some_and(|ask| unsafe { ask() } != 0)
        // SAFETY: as above.
        || server.clusterIsAnySlotExporting.is_some_and(|ask| unsafe { ask() })
}

/// While [`is_importing`]: whether the keys that it has in this slot are still another node's.
pub fn is_imported(slot: u16) -> bool {
    const SLOTS: u16 = 16384;
    let (server, slot) = (exported(), c_int::from(slot % SLOTS));
    // SAFETY: the number of a slot.
    server.clusterCanAccessKeysInSlot.is_some_and(|ask| unsafe { ask(slot) } == 0)
        // SAFETY: as above.
        || server.clusterIsSlotImporting.is_some_and(|ask| unsafe { ask(slot) })
}
