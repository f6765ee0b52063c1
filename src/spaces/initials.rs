//! Tells at a glance of most keys that they are in no namespace, from their first two bytes.

use std::cell::Cell;

use crate::host::Global;
use crate::namespace::Prefix;
use crate::settings;

/// A bit for each pair of bytes that a prefix has started with. None is ever cleared.
struct Initials(Box<[Cell<u64>; 1024]>);

impl Default for Initials {
    fn default() -> Self {
        let initials = Self(Box::new([const { Cell::new(0) }; 1024]));
        initials.add(settings::layout().shadow());
        initials
    }
}

impl Initials {
    fn add(&self, prefix: &Prefix) {
        let pair =
            |fill| u16::from_be_bytes([0, 1].map(|at| prefix.bytes().get(at).copied().unwrap_or(fill)));
        for bit in pair(u8::MIN)..=pair(u8::MAX) {
            self.0[usize::from(bit / 64)].update(|word| word | 1 << (bit % 64));
        }
    }
}

static INITIALS: Global<Initials> = Global::new();

pub(super) fn add(prefix: &Prefix) {
    INITIALS.get().add(prefix);
}

/// False only for a stored name that is neither under the shadow prefix nor in a namespace.
#[inline(always)]
pub fn may_be_claimed(key: &[u8]) -> bool {
    key.first_chunk().is_none_or(|&pair| {
        let bit = u16::from_be_bytes(pair);
        INITIALS.get().0[usize::from(bit / 64)].get() >> (bit % 64) & 1 == 1
    })
}
