//! Writes to the shadow and to tenants with limits: may they run, and with what TTL?
//!
//! Most can be judged from one look at their key, and then run in place. The others go through the
//! relay, which looks again afterwards.

mod claim;
mod in_place;
mod write;

use std::cell::Cell;

pub use claim::Claim;
pub use in_place::{Edit, edit_for, try_in_place};
pub use write::{Targets, Write, look};

use crate::error::Result;
use crate::namespace::Stored;
use crate::rewrite::{Args, Flags, Keys, Kind, Spec};
use crate::shadow::{self, readthrough};
use crate::spaces::Space;
use crate::usage::Need;

#[inline]
pub fn applies(spec: &Spec, space: &Space) -> bool {
    spec.flags.contains(Flags::WRITE) && space.is_guarded() && spec.rule.kind == Kind::Data
}

/// Whether a production key could show through one of the command's keys.
#[inline]
pub fn reads_through(args: &(impl Args + ?Sized), keys: &Keys, space: &Space) -> bool {
    space.reads_through()
        && keys
            .keys()
            .any(|(index, _)| readthrough::production_name(&space.prefix, Stored(args.at(index))).is_some())
}

/// The full verdict. `peak` is the most memory that the write may take while it runs.
#[inline(always)]
pub fn admit(space: &Space, need: Need, peak: u64, may_measure: bool) -> Result<()> {
    if may_measure {
        space.for_each_account(
            #[inline(always)]
            |account| account.settle_before(need.bytes),
        );
    }
    if space.shadow {
        shadow::admit(need, peak)?;
    }
    match space.account() {
        Some(account) => account.admit(need),
        None => Ok(()),
    }
}

/// Writes that are let in together by the verdict on the first.
#[derive(Default)]
pub struct Batch {
    /// The address of the space that has let it in.
    let_in: Cell<usize>,
    /// Keys that a script declares and that do not exist.
    pub missing_keys: u64,
}

impl Batch {
    pub fn declaring(missing_keys: u64) -> Self {
        Self { missing_keys, ..Self::default() }
    }

    fn is_let_in(&self, space: &Space) -> bool {
        self.let_in.get() == std::ptr::from_ref(space).addr()
    }

    /// Not if the space is far over a limit already: a delete at the start of each script would
    /// then let it grow without end.
    fn let_in(&self, space: &Space) {
        let mut is_far_over = false;
        space.for_each_account(|account| is_far_over |= account.is_far_over());
        if !is_far_over {
            self.let_in.set(std::ptr::from_ref(space).addr());
        }
    }
}
