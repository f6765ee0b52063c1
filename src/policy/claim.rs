//! What the queued commands of one transaction need in one namespace.
//!
//! The keys may come and go before `EXEC`, so the claim keeps their names, and is counted again then.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::write::Write;
use crate::rewrite::{Args, Growth, Spec};
use crate::usage::{Need, Touch};

/// `N` holds the name of a key.
pub struct Claim<N> {
    keys: Vec<Claimed<N>>,
    /// Positions in `keys`, by database and the hash of the name.
    positions: HashMap<(i32, u64), usize>,
    /// In order: a key, and whether it exists after that command.
    steps: Vec<(usize, bool)>,
    count: Count,
    need: Need,
}

pub struct Claimed<N> {
    pub db: i32,
    pub name: N,
    /// The writes to it that the server will run by itself.
    pub in_place: Option<Touch>,
    may_be_added: bool,
    exists: bool,
    bytes: u64,
}

/// Keys more than at the start: now, and at the most.
#[derive(Clone, Copy, Default)]
struct Count {
    now: i64,
    most: i64,
}

impl Count {
    fn step(&mut self, existed: &mut bool, exists: bool) {
        self.now += i64::from(exists) - i64::from(std::mem::replace(existed, exists));
        self.most = self.most.max(self.now);
    }
}

impl<N> Default for Claim<N> {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            positions: HashMap::default(),
            steps: Vec::new(),
            count: Count::default(),
            need: Need::default(),
        }
    }
}

impl<N> Claim<N> {
    /// `hold` keeps the name at a position of the command.
    pub fn add(
        &mut self,
        spec: &Spec,
        args: &(impl Args + ?Sized),
        write: &Write,
        in_place: bool,
        hold: impl Fn(usize) -> N,
    ) {
        self.need.grows |= write.need.grows;
        let mut bytes = write.need.bytes;
        for target in &write.targets {
            let id = (target.db, self.positions.hasher().hash_one(args.at(target.index)));
            let position = *self.positions.entry(id).or_insert_with(|| {
                let (db, name, exists) = (target.db, hold(target.index), target.state.is_some());
                self.keys.push(Claimed { db, name, in_place: None, may_be_added: false, exists, bytes: 0 });
                self.keys.len() - 1
            });
            let key = &mut self.keys[position];
            if in_place {
                let touch = write.touch(spec, args, target);
                key.in_place = Some(key.in_place.map_or(touch, |earlier| earlier.and(touch)));
            }
            if target.adds_key || spec.rule.removes {
                key.may_be_added |= target.adds_key;
                self.steps.push((position, target.adds_key));
                self.count.step(&mut key.exists, target.adds_key);
            }
            // Setting a string twice, or two of its bits, takes no more room than the larger of them.
            let added =
                if spec.rule.growth == Growth::Arguments { bytes } else { bytes.saturating_sub(key.bytes) };
            key.bytes += added;
            self.need.bytes += added;
            bytes = 0;
        }
    }

    pub fn keys(&self) -> &[Claimed<N>] {
        &self.keys
    }

    /// By what its keys held when each was first queued.
    pub fn need(&self) -> Need {
        Need { new_keys: self.count.most as u64, ..self.need }
    }

    /// By what its keys hold now.
    pub fn need_now(&self, exists: impl Fn(&Claimed<N>) -> bool) -> Need {
        let (mut count, mut existing) = (Count::default(), Vec::from_iter(self.keys.iter().map(exists)));
        self.steps.iter().for_each(|&(key, exists)| count.step(&mut existing[key], exists));
        Need { new_keys: count.most as u64, ..self.need }
    }

    /// The keys that it may add. While other commands can still run first, room is reserved for those that are missing.
    pub fn reserved(&self) -> impl Iterator<Item = &Claimed<N>> {
        self.keys.iter().filter(|key| key.may_be_added)
    }
}
