//! One write that has to be judged: the keys that it finds, and what it needs.

use smallvec::SmallVec;

use super::case::{Case, World};
use super::need;
use crate::error::Result;
use crate::host::KeyState;
use crate::rewrite::{self, Args, Demand, Flags, Growth, KeyUse, Spec};
use crate::usage::{Change, Need, Touch};

/// A string up to this long is cheap to count as new each time.
const SHORT_STRING: u64 = 256;

/// A key that the command writes, as it is before.
pub struct Target {
    pub index: usize,
    pub db: i32,
    pub usage: KeyUse,
    pub state: Option<KeyState>,
    /// If it is missing, the command makes it one key more.
    pub adds_key: bool,
}

pub struct Write {
    pub targets: SmallVec<[Target; 2]>,
    /// The databases and positions of keys that the server says it only reads, as of `XREADGROUP`.
    pub also_changed: Vec<(i32, usize)>,
    pub need: Need,
    /// The most memory that it may take while it runs.
    pub peak: u64,
    /// The keys were taken for missing, without a look.
    pub blind: bool,
    demand: Demand,
}

impl Write {
    /// Fails if a key is foreign to the shadow. Unless the caller `wants_state`, keys are taken for
    /// missing where that cannot change the verdict on this one write.
    #[inline(always)]
    pub fn inspect<A: Args + ?Sized>(
        case: &Case<A>,
        world: &impl World,
        db: i32,
        wants_state: bool,
    ) -> Result<Self> {
        let Case { spec, args, .. } = *case;
        let stores = spec.flags.contains(Flags::DENYOOM);
        let demand = if stores { rewrite::demand(spec, args) } else { Demand::default() };
        let blind = !(wants_state
            || world.is_shadow()
            || demand.extent > SHORT_STRING
            || matches!(spec.rule.growth, Growth::From(_)))
            && world.is_far_from_limits(demand.payload + demand.extent, args.count() as u64);
        let mut write = Self {
            targets: SmallVec::new(),
            also_changed: Vec::new(),
            need: Need::default(),
            peak: 0,
            blind,
            demand,
        };
        let elsewhere = rewrite::other_database(spec, args);
        for (index, usage) in case.keys.keys().filter(|(_, usage)| usage.is_written()) {
            match elsewhere.filter(|&(at, _)| at == index) {
                None => write.add(world, db, index, usage, spec.adds_key(usage))?,
                Some((_, other)) => write.add_elsewhere(world, [db, other], index, usage)?,
            }
        }
        if write.need.new_keys > 1 && !blind {
            write.need.new_keys =
                write.created().map(|key| args.at(key.index)).collect::<foldhash::HashSet<_>>().len() as u64;
        }
        if stores && !write.targets.is_empty() {
            let targets = write.targets.iter().map(|target| (target.db, target.index, target.state));
            write.need.grows = true;
            (write.need.bytes, write.peak) = need::bytes_and_peak(case, world, demand, targets);
        } else if !stores && need::may_grow(spec, args) {
            write.need.may_grow = true;
            if write.targets.is_empty() {
                write.also_changed.extend(case.keys.keys().map(|(index, _)| (db, index)));
            }
        }
        Ok(write)
    }

    #[inline(always)]
    fn add(
        &mut self,
        world: &impl World,
        db: i32,
        index: usize,
        usage: KeyUse,
        adds_key: bool,
    ) -> Result<()> {
        let state = if self.blind { None } else { world.look(db, index) };
        if let Some(refusal) =
            state.filter(|_| world.is_shadow()).and_then(|state| world.foreign(db, index, state))
        {
            return Err(refusal);
        }
        self.need.new_keys += u64::from(adds_key && state.is_none());
        self.targets.push(Target { index, db, usage, state, adds_key });
        Ok(())
    }

    /// `COPY … DB` writes in the other database. `MOVE` writes in both, and leaves the number of keys as it is.
    #[cold]
    fn add_elsewhere(
        &mut self,
        world: &impl World,
        [own, other]: [i32; 2],
        index: usize,
        usage: KeyUse,
    ) -> Result<()> {
        let moves = !usage.contains(KeyUse::OW);
        if moves {
            self.add(world, own, index, usage, false)?;
        }
        if world.has_database(other) { self.add(world, other, index, usage, !moves) } else { Ok(()) }
    }

    /// What it would add if its keys were missing.
    pub fn gross(&self) -> u64 {
        self.demand.payload.max(self.demand.extent).max(self.need.bytes)
    }

    /// The keys that it would add.
    pub fn created(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.adds_key && target.state.is_none())
    }

    /// What the write does to all of its keys together.
    #[inline(always)]
    pub fn whole(&self, spec: &Spec, args: &(impl Args + ?Sized)) -> Touch {
        let change = match spec.rule.growth {
            Growth::From(_) | Growth::Opaque => Change::Unknown,
            Growth::Replacement => Change::Replaces,
            _ => Change::Alters,
        };
        let arguments = args.count().saturating_sub(2) as u64;
        Touch { change, payload: self.need.bytes, arguments, footprint: spec.rule.footprint }
    }

    /// What it does to one of them.
    #[inline(always)]
    pub fn touch(&self, spec: &Spec, args: &(impl Args + ?Sized), target: &Target) -> Touch {
        let whole = self.whole(spec, args);
        let payload = match whole.change {
            // Of the pairs of an `MSET`, only this key's own. One with a key too many is charged too.
            Change::Replaces if self.targets.len() > 1 => {
                args.at((target.index + 1).min(args.count() - 1)).len() as u64
            }
            _ if self.demand.extent > 0 => 1 + 2 * self.need.bytes,
            _ => self
                .demand
                .payload
                .saturating_sub(args.at(target.index).len() as u64)
                .max(self.need.grows.into()),
        };
        Touch { payload, ..whole }
    }
}
