//! One write to one key, and whether it could matter to the gauge's sample.
//!
//! The bounds here decide only which keys get measured. One that is too high costs time. One that
//! is too low leaves a key out until the next survey.

use crate::host::{KeyState, KeyType};
use crate::rewrite::Footprint;

/// What any key takes with its TTL, and an element in a table and in a packed list.
const KEY_OVERHEAD: u64 = 120;
const ELEMENT_OVERHEAD: u64 = 48;
const PACKED_OVERHEAD: u64 = 6;

/// By default, a collection is packed while it has at most this many elements of at most this size.
const PACKED_LEN: u64 = 128;
const PACKED_BYTES: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Replaces,
    Alters,
    /// More than one write, of which one may have removed the key.
    Several,
    /// No telling what the key holds now.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub change: Change,
    /// The bytes that it brings, without the key's name, and in how many arguments.
    pub payload: u64,
    pub arguments: u64,
    pub footprint: Footprint,
}

impl Touch {
    pub const UNKNOWN: Self =
        Self { change: Change::Unknown, payload: 0, arguments: 0, footprint: Footprint::STRING };

    /// The server's memory grew by this much while the key was written.
    pub fn grew(bytes: u64) -> Self {
        Self { change: Change::Several, payload: bytes, ..Self::UNKNOWN }
    }

    /// This write and a later one to the same key, as one.
    pub fn and(self, later: Self) -> Self {
        let is_unknown = self.change == Change::Unknown || later.change == Change::Unknown;
        Self {
            change: if is_unknown { Change::Unknown } else { Change::Several },
            payload: self.payload + later.payload,
            arguments: self.arguments + later.arguments,
            footprint: Footprint {
                base: self.footprint.base.max(later.footprint.base),
                has_elements: self.footprint.has_elements || later.footprint.has_elements,
                packs: [self, later].iter().all(|touch| touch.footprint.packs || touch.payload == 0),
            },
        }
    }

    /// A bound on what it adds to a key that exists. The allocator rounds up by a quarter at most.
    #[inline]
    pub fn added(self, packed: bool) -> u64 {
        let overhead =
            if packed { PACKED_OVERHEAD } else { ELEMENT_OVERHEAD * u64::from(self.footprint.has_elements) };
        self.payload + self.payload / 4 + overhead * self.arguments
    }

    #[inline]
    fn base(self, name_len: u64) -> u64 {
        KEY_OVERHEAD + 2 * name_len + name_len / 4 + u64::from(self.footprint.base)
    }

    /// A bound on what it adds to any key.
    #[inline]
    pub fn at_most(self, name_len: u64) -> u64 {
        self.base(name_len) + self.added(false)
    }

    /// What the server's memory may grow by without a second look. Else each new key would get one.
    #[inline]
    pub fn expected(self, name_len: u64) -> u64 {
        let may_be_small_key = self.payload > 0 && self.footprint.is_small();
        if may_be_small_key { self.at_most(name_len) } else { self.added(false) }
    }

    #[inline]
    pub(super) fn builds_on_key(self) -> bool {
        matches!(self.change, Change::Alters | Change::Several)
    }

    /// Whether a key that was below its bar should be measured. `before` looks at the key.
    #[inline(always)]
    pub(super) fn could_pass(
        self,
        bar: u64,
        name_len: u64,
        random: &mut fastrand::Rng,
        before: impl FnOnce() -> Option<KeyState>,
    ) -> bool {
        if !self.builds_on_key() {
            return self.change == Change::Unknown || self.at_most(name_len) > bar;
        }
        // A key that creeps up is looked at about each time that it could have grown by a 24th of its bar.
        if self.at_most(name_len) <= bar && random.u64(..=bar) >= 24 * self.added(false) {
            return false;
        }
        let (is_string, len) =
            before().map_or((false, 0), |state| (state.kind == KeyType::String, state.len));
        let packed = self.footprint.packs && len < PACKED_LEN && self.payload <= PACKED_BYTES;
        // A string that grows in place takes up to twice its length. Elements are taken to be like this one.
        let held = if is_string { 2 * len } else { len.saturating_mul(self.added(packed)) };
        held.saturating_add(self.base(name_len) + self.added(packed)) > bar
    }

    /// Equal for writes of about one size to a key of one length. Then the last was an overwrite,
    /// and this one is taken to be one too. If it is not, the length will tell at the next.
    #[inline]
    pub(super) fn likeness(self, before: impl FnOnce() -> Option<KeyState>) -> Option<(u64, u64)> {
        let ignored_bits = self.payload.checked_ilog2()?.saturating_sub(4);
        let len = match self.change {
            Change::Unknown | Change::Several => return None,
            Change::Replaces => u64::MAX,
            Change::Alters => before()?.len,
        };
        Some((len, self.payload >> ignored_bits << ignored_bits))
    }
}
