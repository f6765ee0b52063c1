//! How many commands took each way, for `INFO`.

use std::cell::Cell;

use crate::host::Global;

#[derive(Default)]
pub struct Counters {
    pub in_place: Cell<u64>,
    pub relayed: Cell<u64>,
    pub refused: Cell<u64>,
}

static COUNTERS: Global<Counters> = Global::new();

#[inline]
pub fn counters() -> &'static Counters {
    COUNTERS.get()
}
