//! What the queued commands of one transaction need in one namespace.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashMap;

use super::{Write, look};
use crate::error::Result;
use crate::host::{Intercepted, Str};
use crate::rewrite::{Args, Growth};
use crate::spaces::Space;
use crate::usage::{Need, Touch};

pub struct Claim {
    pub space: Rc<Space>,
    writes: bool,
    need: Need,
    /// By database and the hash of the name.
    keys: HashMap<(i32, u64), Key>,
}

#[derive(Default)]
struct Key {
    is_counted: bool,
    bytes: u64,
    /// The writes that the server will run by itself.
    in_place: Option<(Str, Touch)>,
}

impl Claim {
    pub fn new(space: Rc<Space>) -> Self {
        Self { space, writes: false, need: Need::default(), keys: HashMap::default() }
    }

    pub fn add(&mut self, write: &Write, command: &Intercepted, in_place: bool) {
        self.writes = true;
        self.need.grows |= write.need.grows;
        let mut bytes = write.need.bytes;
        for target in write.targets() {
            let name = command.at(target.index);
            let key = self.keys.entry((target.db, self.keys.hasher().hash_one(name))).or_default();
            if in_place {
                let touch = write.touch(command, target, name);
                match &mut key.in_place {
                    Some((_, earlier)) => *earlier = earlier.and(touch),
                    None => key.in_place = Some((command.arg(target.index).hold(), touch)),
                }
            }
            if !write.need.grows && write.need.new_keys == 0 {
                continue;
            }
            if !std::mem::replace(&mut key.is_counted, true) {
                self.need.new_keys += u64::from(target.is_created);
            }
            // Setting a string twice, or two of its bits, takes no more room than the larger of them.
            let adds_up = write.call.spec.rule.growth == Growth::Arguments;
            let added = if adds_up { bytes } else { bytes.saturating_sub(key.bytes) };
            key.bytes += added;
            self.need.bytes += added;
            bytes = 0;
        }
    }

    pub fn admit(&self) -> Result<()> {
        self.space.check_open()?;
        if self.writes { super::admit(&self.space, self.need, self.need.bytes, true) } else { Ok(()) }
    }

    /// Books the writes in place, just before they run.
    pub fn charge(&self) {
        for (&(db, _), key) in &self.keys {
            let Some((name, touch)) = &key.in_place else { continue };
            self.space.for_each_account(|account| {
                account.touch(db, (name.arg(), name.bytes()), *touch, || look(db, name.arg()));
            });
        }
    }
}
