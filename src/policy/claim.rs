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
    /// In order: a key, and what that command does to it.
    steps: Vec<(usize, Step)>,
    moves: u64,
    count: Count,
    need: Need,
    /// Positions in `keys` of those that it deletes, and how many of them `need` has credit for.
    removed: Vec<usize>,
    credited: usize,
}

pub struct Claimed<N> {
    pub db: i32,
    pub name: N,
    /// The writes to it that the server will run by itself.
    pub in_place: Option<Touch>,
    may_be_added: bool,
    exists: bool,
    is_removed: bool,
    bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Adds,
    Removes,
    /// Its name is free afterwards, and it still counts under another.
    Moves,
}

/// Keys more than at the start: now, and at the most.
#[derive(Clone, Copy, Default)]
struct Count {
    now: i64,
    most: i64,
}

impl Count {
    fn step(&mut self, exists: &mut bool, step: Step) {
        match (step, std::mem::replace(exists, step == Step::Adds)) {
            (Step::Adds, false) => self.now += 1,
            (Step::Removes, true) => self.now -= 1,
            _ => {}
        }
        self.most = self.most.max(self.now);
    }
}

impl<N> Default for Claim<N> {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            positions: HashMap::default(),
            steps: Vec::new(),
            moves: 0,
            count: Count::default(),
            need: Need::default(),
            removed: Vec::new(),
            credited: 0,
        }
    }
}

impl<N> Claim<N> {
    /// `need` is what the write needs by itself. `hold` keeps the name at a position of the command.
    pub fn add(
        &mut self,
        spec: &Spec,
        args: &(impl Args + ?Sized),
        write: &Write,
        need: Need,
        in_place: bool,
        hold: impl Fn(usize) -> N,
    ) {
        self.need.grows |= need.grows;
        self.need.may_grow |= need.may_grow;
        let (mut bytes, mut is_gross) = (need.bytes, false);
        for target in &write.targets {
            let id = (target.db, self.positions.hasher().hash_one(args.at(target.index)));
            let position = *self.positions.entry(id).or_insert_with(|| {
                let (db, name, exists) = (target.db, hold(target.index), target.state.is_some());
                self.keys.push(Claimed {
                    db,
                    name,
                    in_place: None,
                    may_be_added: false,
                    exists,
                    is_removed: false,
                    bytes: 0,
                });
                self.keys.len() - 1
            });
            let key = &mut self.keys[position];
            if in_place {
                let touch = write.touch(spec, args, target);
                key.in_place = Some(key.in_place.map_or(touch, |earlier| earlier.and(touch)));
            }
            let moves = spec.moves_key() && std::ptr::eq(target, &write.targets[0]);
            let steps =
                [(moves, Step::Moves), (target.adds_key, Step::Adds), (spec.rule.removes, Step::Removes)];
            if let Some((_, step)) = steps.into_iter().find(|&(applies, _)| applies) {
                key.may_be_added |= step == Step::Adds;
                self.moves += u64::from(moves);
                self.steps.push((position, step));
                self.count.step(&mut key.exists, step);
            }
            if spec.rule.removes {
                if !std::mem::replace(&mut key.is_removed, true) {
                    self.removed.push(position);
                }
                self.need.bytes -= std::mem::take(&mut key.bytes);
            } else if key.is_removed && !std::mem::replace(&mut is_gross, true) {
                // What the key held is credited once, by its delete.
                bytes += write.gross() - need.bytes;
                self.need.grows |= write.need.grows;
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

    /// Gives it credit for the memory of the keys that it deletes; `anew` measures all of them again.
    pub fn credit_deletes(&mut self, anew: bool, size: impl Fn(&Claimed<N>) -> u64) {
        if anew {
            (self.credited, self.need.frees) = (0, 0);
        }
        self.need.frees += self.removed[self.credited..].iter().map(|&at| size(&self.keys[at])).sum::<u64>();
        self.credited = self.removed.len();
    }

    /// By what its keys held when each was first queued.
    pub fn need(&self) -> Need {
        Need { new_keys: self.count.most as u64, ..self.need }
    }

    /// By what its keys hold now.
    pub fn need_now(&self, exists: impl Fn(&Claimed<N>) -> bool) -> Need {
        let (mut count, mut existing) = (Count::default(), Vec::from_iter(self.keys.iter().map(exists)));
        self.steps.iter().for_each(|&(key, step)| count.step(&mut existing[key], step));
        Need { new_keys: count.most as u64, ..self.need }
    }

    /// The names that it frees without freeing their room.
    pub fn moves(&self) -> u64 {
        self.moves
    }

    /// The keys that it may add. While other commands can still run first, room is reserved for those that are missing.
    pub fn reserved(&self) -> impl Iterator<Item = &Claimed<N>> {
        self.keys.iter().filter(|key| key.may_be_added)
    }
}
