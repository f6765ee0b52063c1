//! One guarded write: what it finds, what it needs, and what it is charged.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::cluster;
use crate::dispatch::argv::Argv;
use crate::dispatch::confine::{Call, Origin};
use crate::error::Result;
use crate::host::{self, Ctx, KeyState, KeyType};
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

pub struct Write<'a> {
    call: &'a Call,
    pub targets: SmallVec<[Target; 2]>,
    demand: Demand,
    /// The keys are taken for missing, without a look.
    blind: bool,
    pub need: Need,
}

fn string_len(state: Option<KeyState>) -> u64 {
    state.filter(|state| state.kind == KeyType::String).map_or(0, |state| state.len)
}

impl<'a> Write<'a> {
    /// Takes stored keys, and fails if one is foreign to the shadow. Unless the caller `wants_state`,
    /// keys may be taken for missing where that cannot change the verdict on this one write.
    #[inline(always)]
    pub fn inspect(
        args: &(impl Argv + ?Sized),
        keys: &Keys,
        call: &'a Call,
        db: i32,
        wants_state: bool,
    ) -> Result<Self> {
        let spec = call.spec;
        let grows = spec.flags.contains(Flags::DENYOOM);
        let mut write = Self {
            call,
            targets: SmallVec::new(),
            demand: Demand::default(),
            blind: false,
            need: Need::default(),
        };
        if grows {
            write.demand = rewrite::demand(spec, args);
        }
        // What a key holds matters only near a limit, and in the shadow, where it may be foreign.
        let Demand { payload, extent } = write.demand;
        let has_room =
            |account: &Rc<Account>| account.is_far_from_limits(payload + extent, args.count() as u64);
        write.blind = !(call.space.shadow
            || wants_state
            || extent > SHORT_STRING
            || matches!(spec.rule.growth, Growth::From(_)))
            && host::knows_callers()
            && call.space.account.as_ref().is_some_and(has_room);
        let elsewhere = (spec.rule.effect == Some(rewrite::Effect::CrossDatabase))
            .then(|| rewrite::other_database(spec, args))
            .flatten();
        for (index, usage) in keys.keys().filter(|(_, usage)| usage.is_written()) {
            let adds_key = if grows {
                !usage.contains(KeyUse::DELETE)
            } else {
                usage.contains(KeyUse::INSERT | KeyUse::RW)
            };
            match elsewhere.filter(|&(at, _)| at == index) {
                Some((_, other)) if usage.contains(KeyUse::OW) => {
                    write.look_at(args, index, other, usage, adds_key)?
                }
                Some((_, other)) => {
                    [db, other].into_iter().try_for_each(|db| write.look_at(args, index, db, usage, false))?
                }
                None => write.look_at(args, index, db, usage, adds_key)?,
            }
        }
        write.need.new_keys = write.new_keys(args);
        if grows && !write.targets.is_empty() {
            write.need.grows = true;
            write.need.bytes = write.bytes(args, keys, db);
        }
        Ok(write)
    }

    #[inline(always)]
    fn look_at(
        &mut self,
        args: &(impl Argv + ?Sized),
        index: usize,
        db: i32,
        usage: KeyUse,
        adds_key: bool,
    ) -> Result<()> {
        let Some(ctx) = Ctx::on_database(db) else { return Ok(()) };
        let state = if self.blind { None } else { ctx.peek(args.string(index)) };
        if self.call.space.shadow && state.is_some_and(|state| state.deadline.is_none()) {
            return shadow::refuse_foreign(args.at(index));
        }
        self.targets.push(Target { index, db, usage, state, is_created: adds_key && state.is_none() });
        Ok(())
    }

    #[inline]
    fn new_keys(&self, args: &(impl Argv + ?Sized)) -> u64 {
        let created = self.targets.iter().filter(|target| target.is_created);
        match created.clone().count() {
            count if count <= 1 || self.blind => count as u64,
            _ => created.map(|target| args.at(target.index)).collect::<foldhash::HashSet<_>>().len() as u64,
        }
    }

    /// What the write adds, leaving out the server's overhead: nobody is refused on a guess that is too high.
    #[inline]
    fn bytes(&self, args: &(impl Argv + ?Sized), keys: &Keys, db: i32) -> u64 {
        let Demand { payload, extent } = self.demand;
        match self.call.spec.rule.growth {
            Growth::Arguments | Growth::Opaque => payload,
            Growth::Replacement => {
                payload.saturating_sub(self.targets.iter().map(|target| string_len(target.state)).sum())
            }
            Growth::SetBit | Growth::SetRange | Growth::BitField => {
                extent.saturating_sub(string_len(self.targets[0].state))
            }
            Growth::From(sources) => self.bytes_from(sources, args, keys, db),
        }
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

    /// `in_command` is false only in the filter, for a command of a connection.
    #[inline]
    pub fn admit(&self, in_command: bool) -> Result<()> {
        let (space, mut need) = (&*self.call.space, self.need);
        // A result is built beside its sources, and a string that is stretched may be copied.
        let peak = match self.call.spec.rule.growth {
            Growth::From(_) => 2 * need.bytes,
            _ if self.demand.extent > 0 && need.bytes > 0 => self.demand.extent,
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
    #[inline]
    pub fn charge(&self, args: &(impl Argv + ?Sized)) {
        let (space, rule) = (&self.call.space, &self.call.spec.rule);
        let change = match rule.growth {
            Growth::From(_) | Growth::Opaque => Change::Unknown,
            Growth::Replacement => Change::Replaces,
            _ => Change::Alters,
        };
        let whole = Touch {
            change,
            payload: self.need.bytes,
            arguments: args.count() as u64 - 2,
            footprint: rule.footprint,
        };
        if space.shadow {
            shadow::charge(whole.at_most(0));
        }
        for target in &self.targets {
            let key = args.string(target.index);
            let payload = match change {
                // Of the pairs of an `MSET`, only this key's own.
                Change::Replaces if self.targets.len() > 1 => {
                    (target.index + 1..args.count()).next().map_or(0, |at| args.at(at).len() as u64)
                }
                _ if self.demand.extent > 0 => 1 + 2 * self.need.bytes,
                _ => self.demand.payload.saturating_sub(key.bytes().len() as u64).max(self.need.grows.into()),
            };
            let before = || if self.blind { Ctx::on_database(target.db)?.peek(key) } else { target.state };
            space
                .accounts()
                .for_each(|account| account.touch(target.db, key, Touch { payload, ..whole }, before));
        }
    }
}
