//! One guarded write: what it finds, what it needs, and what it is charged.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::cluster;
use crate::dispatch::argv::Argv;
use crate::dispatch::confine::{Call, Origin};
use crate::error::Result;
use crate::host::{self, Arg, Ctx, KeyState, KeyType};
use crate::rewrite::{self, Demand, Flags, Growth, KeyUse, Keys, Sources};
use crate::shadow;
use crate::usage::{self, Account, Change, Need, Touch};

/// A string up to this long is cheap to count as new each time.
const SHORT_STRING: u64 = 256;

/// A key that the command writes, as it is before.
pub struct Target {
    pub index: usize,
    pub db: i32,
    pub usage: KeyUse,
    pub state: Option<KeyState>,
    /// The command would make it one key more.
    pub is_created: bool,
}

/// The keys of a write. Code for a command that has just one is compiled without its loops.
pub trait Targets: AsRef<[Target]> {}

impl<T: AsRef<[Target]>> Targets for T {}

pub struct Write<'a, T = SmallVec<[Target; 2]>> {
    pub(super) call: &'a Call,
    targets: T,
    sight: Sight,
    pub need: Need,
}

/// What the arguments of a write tell.
#[derive(Clone, Copy)]
struct Sight {
    demand: Demand,
    /// The keys are taken for missing, without a look.
    blind: bool,
}

fn string_len(state: Option<KeyState>) -> u64 {
    state.filter(|state| state.kind == KeyType::String).map_or(0, |state| state.len)
}

impl Sight {
    #[inline(always)]
    fn of(args: &(impl Argv + ?Sized), Call { spec, space, .. }: &Call, wants_state: bool) -> Self {
        let demand =
            if spec.flags.contains(Flags::DENYOOM) { rewrite::demand(spec, args) } else { Demand::default() };
        // What a key holds matters only near a limit, and in the shadow, where it may be foreign.
        let has_room = |account: &Rc<Account>| {
            account.is_far_from_limits(demand.payload + demand.extent, args.count() as u64)
        };
        let blind = !(space.shadow
            || wants_state
            || demand.extent > SHORT_STRING
            || matches!(spec.rule.growth, Growth::From(_)))
            && host::knows_callers()
            && space.account().is_some_and(has_room);
        Self { demand, blind }
    }

    #[inline(always)]
    fn target(
        self,
        args: &(impl Argv + ?Sized),
        call: &Call,
        (index, usage): (usize, KeyUse),
        db: i32,
    ) -> Result<Target> {
        let state = if self.blind { None } else { look(db, args.string(index)) };
        if call.space.shadow && state.is_some_and(|state| state.deadline.is_none()) {
            return Err(shadow::refuse_foreign(args.at(index)));
        }
        let adds_key = if call.spec.flags.contains(Flags::DENYOOM) {
            !usage.contains(KeyUse::DELETE)
        } else {
            usage.contains(KeyUse::INSERT | KeyUse::RW)
        };
        Ok(Target { index, db, usage, state, is_created: adds_key && state.is_none() })
    }
}

#[inline(always)]
pub fn look(db: i32, key: Arg) -> Option<KeyState> {
    Ctx::on_database(db)?.peek(key)
}

impl<'a> Write<'a, [Target; 1]> {
    /// [`Write::inspect`] for a command with a `Spec::only_key`.
    #[inline(always)]
    pub fn of_only_key(
        args: &(impl Argv + ?Sized),
        usage: KeyUse,
        call: &'a Call,
        db: i32,
        wants_state: bool,
    ) -> Result<Self> {
        let sight = Sight::of(args, call, wants_state);
        Ok(Self::new(args, call, sight, [sight.target(args, call, (1, usage), db)?]))
    }
}

impl<'a> Write<'a> {
    /// Takes stored keys, and fails if one is foreign to the shadow. Unless the caller `wants_state`,
    /// keys may be taken for missing where that cannot change the verdict on this one write.
    pub fn inspect(
        args: &(impl Argv + ?Sized),
        keys: &Keys,
        call: &'a Call,
        db: i32,
        wants_state: bool,
    ) -> Result<Self> {
        let (spec, sight, mut targets) = (call.spec, Sight::of(args, call, wants_state), SmallVec::new());
        let elsewhere = (spec.rule.effect == Some(rewrite::Effect::CrossDatabase))
            .then(|| rewrite::other_database(spec, args))
            .flatten();
        for key @ (index, usage) in keys.keys().filter(|(_, usage)| usage.is_written()) {
            let Some((_, other)) = elsewhere.filter(|&(at, _)| at == index) else {
                targets.push(sight.target(args, call, key, db)?);
                continue;
            };
            // `MOVE` writes in both databases, and leaves the number of keys as it is.
            let moves = !usage.contains(KeyUse::OW);
            let exists = |&db: &i32| Ctx::on_database(db).is_some();
            for db in moves.then_some(db).into_iter().chain([other]).filter(exists) {
                let target = sight.target(args, call, key, db)?;
                targets.push(Target { is_created: target.is_created && !moves, ..target });
            }
        }
        let mut write = Self::new(args, call, sight, targets);
        if let (true, Growth::From(sources)) = (write.need.grows, spec.rule.growth) {
            write.need.bytes = write.bytes_from(sources, args, keys, db);
        }
        Ok(write)
    }

    fn bytes_from(&self, sources: Sources, args: &(impl Argv + ?Sized), keys: &Keys, db: i32) -> u64 {
        let size = |db, index| {
            Ctx::on_database(db).and_then(|ctx| usage::measure(ctx, args.string(index))).unwrap_or(0)
        };
        let mut sizes =
            keys.keys().filter(|(_, usage)| !usage.is_written()).map(|(index, _)| size(db, index));
        let result = match sources {
            Sources::All => Some(sizes.sum()),
            Sources::First => sizes.next(),
            Sources::Smallest => sizes.min(),
            Sources::Largest => sizes.max(),
        };
        result
            .unwrap_or(0)
            .saturating_sub(self.targets.iter().map(|target| size(target.db, target.index)).sum())
    }
}

impl<'a, T: Targets> Write<'a, T> {
    #[inline(always)]
    fn new(args: &(impl Argv + ?Sized), call: &'a Call, sight: Sight, targets: T) -> Self {
        let mut write = Self { call, targets, sight, need: Need::default() };
        write.need.new_keys = write.new_keys(args);
        if call.spec.flags.contains(Flags::DENYOOM) && !write.targets().is_empty() {
            write.need.grows = true;
            write.need.bytes = write.bytes();
        }
        write
    }

    #[inline(always)]
    pub fn targets(&self) -> &[Target] {
        self.targets.as_ref()
    }

    #[inline(always)]
    fn new_keys(&self, args: &(impl Argv + ?Sized)) -> u64 {
        let created = self.targets().iter().filter(|target| target.is_created);
        match created.clone().count() {
            count if count <= 1 || self.sight.blind => count as u64,
            _ => created.map(|target| args.at(target.index)).collect::<foldhash::HashSet<_>>().len() as u64,
        }
    }

    /// What the arguments add, leaving out the server's overhead: nobody is refused on a guess that is too high.
    #[inline(always)]
    fn bytes(&self) -> u64 {
        let Demand { payload, extent } = self.sight.demand;
        let held = || self.targets().iter().map(|target| string_len(target.state)).sum();
        match self.call.spec.rule.growth {
            Growth::Arguments | Growth::Opaque | Growth::From(_) => payload,
            Growth::Replacement => payload.saturating_sub(held()),
            Growth::SetBit | Growth::SetRange | Growth::BitField => extent.saturating_sub(held()),
        }
    }

    /// `in_command` is false only in the filter, for a command of a connection.
    #[inline(always)]
    pub fn admit(&self, in_command: bool) -> Result<()> {
        let (space, mut need) = (&*self.call.space, self.need);
        // A result is built beside its sources, and a string that is stretched may be copied.
        let peak = match self.call.spec.rule.growth {
            Growth::From(_) => 2 * need.bytes,
            _ if self.sight.demand.extent > 0 && need.bytes > 0 => self.sight.demand.extent,
            _ => need.bytes,
        };
        let batch = match &self.call.origin {
            Origin::Script(batch) | Origin::Batched(batch) => Some(batch),
            _ => None,
        };
        if matches!(self.call.origin, Origin::Transaction)
            || batch.is_some_and(|batch| batch.is_let_in(space))
        {
            return if space.shadow { shadow::admit_further(need, peak) } else { Ok(()) };
        }
        if need.grows {
            need.new_keys = need.new_keys.max(batch.map_or(0, |batch| batch.missing_keys));
        }
        super::admit(space, need, peak, !(in_command && cluster::in_cluster()))?;
        batch.inspect(|batch| batch.let_in(space));
        Ok(())
    }

    /// Books the write. The keys are measured later, if at all.
    #[inline(always)]
    pub fn charge(&self, args: &(impl Argv + ?Sized)) {
        let space = &self.call.space;
        if space.shadow {
            shadow::charge(self.whole(args).at_most(0));
        }
        for target in self.targets() {
            let (key, name) = (args.string(target.index), args.at(target.index));
            let touch = self.touch(args, target, name);
            let before = || if self.sight.blind { look(target.db, key) } else { target.state };
            space.for_each_account(
                #[inline(always)]
                |account| account.touch(target.db, (key, name), touch, before),
            );
        }
    }

    #[inline(always)]
    fn whole(&self, args: &(impl Argv + ?Sized)) -> Touch {
        let rule = &self.call.spec.rule;
        let change = match rule.growth {
            Growth::From(_) | Growth::Opaque => Change::Unknown,
            Growth::Replacement => Change::Replaces,
            _ => Change::Alters,
        };
        Touch {
            change,
            payload: self.need.bytes,
            arguments: args.count().saturating_sub(2) as u64,
            footprint: rule.footprint,
        }
    }

    /// What the write does to one of its keys.
    #[inline(always)]
    pub fn touch(&self, args: &(impl Argv + ?Sized), target: &Target, name: &[u8]) -> Touch {
        let (whole, demand) = (self.whole(args), self.sight.demand);
        let payload = match whole.change {
            // Of the pairs of an `MSET`, only this key's own. One with a key too many is charged too.
            Change::Replaces if self.targets().len() > 1 => {
                args.at((target.index + 1).min(args.count() - 1)).len() as u64
            }
            _ if demand.extent > 0 => 1 + 2 * self.need.bytes,
            _ => demand.payload.saturating_sub(name.len() as u64).max(self.need.grows.into()),
        };
        Touch { payload, ..whole }
    }
}
