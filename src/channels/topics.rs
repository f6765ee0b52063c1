//! Who listens to what in each namespace, and the delivery of one message to them.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::by_prefix::ByPrefix;
use super::subscriber::{Family, Name, Subscriber};
use crate::host::{self, Arg, Global, Heading, Str};
use crate::spaces::{Space, SpaceId};

/// A channel or a pattern with at least one subscriber.
pub struct Topic {
    name: Str,
    pub subscribers: HashMap<u64, Rc<Subscriber>>,
}

/// The topics of a namespace that has any.
pub struct Topics {
    pub space: Rc<Space>,
    by_family: RefCell<[HashMap<Name, Topic>; 3]>,
}

struct Tables {
    by_space: RefCell<HashMap<SpaceId, Rc<Topics>>>,
    by_prefix: RefCell<ByPrefix<Topics>>,
    message: Str,
    shard_message: Str,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            by_space: RefCell::default(),
            by_prefix: RefCell::default(),
            message: Str::new(b"$7\r\nmessage\r\n"),
            shard_message: Str::new(b"$8\r\nsmessage\r\n"),
        }
    }
}

static TABLES: Global<Tables> = Global::new();

#[inline]
pub fn of(space: &Space) -> Option<Rc<Topics>> {
    TABLES.get().by_space.borrow().get(&space.id).cloned()
}

pub fn all() -> Vec<Rc<Topics>> {
    TABLES.get().by_space.borrow().values().cloned().collect()
}

/// Those of each namespace that holds this stored name, with the logical name there.
#[inline]
pub fn around(stored: &[u8]) -> SmallVec<[(Rc<Topics>, &[u8]); 2]> {
    let by_prefix = TABLES.get().by_prefix.borrow();
    by_prefix
        .around(stored)
        .map(|(topics, rest)| (topics.clone(), &stored[stored.len() - rest.len()..]))
        .collect()
}

pub fn add(subscriber: &Rc<Subscriber>, family: Family, name: &[u8]) {
    let (tables, space) = (TABLES.get(), &subscriber.space);
    let mut by_space = tables.by_space.borrow_mut();
    let topics = by_space.entry(space.id).or_insert_with(|| {
        let topics = Rc::new(Topics { space: space.clone(), by_family: RefCell::default() });
        tables.by_prefix.borrow_mut().insert(space.prefix.bytes(), topics.clone());
        topics
    });
    let known = &mut topics.by_family.borrow_mut()[family as usize];
    let shared = known.get_key_value(name).map_or_else(|| name.into(), |(shared, _)| shared.clone());
    if subscriber.names.borrow_mut()[family as usize].insert(shared.clone()) {
        subscriber.bytes.update(|bytes| bytes + name.len());
        let topic = known
            .entry(shared)
            .or_insert_with(|| Topic { name: Str::new(name), subscribers: HashMap::default() });
        topic.subscribers.insert(subscriber.connection.id, subscriber.clone());
    }
}

pub fn remove(subscriber: &Subscriber, family: Family, name: &[u8]) {
    if !subscriber.names.borrow_mut()[family as usize].remove(name) {
        return;
    }
    subscriber.bytes.update(|bytes| bytes - name.len());
    let Some(topics) = of(&subscriber.space) else { return };
    let mut by_family = topics.by_family.borrow_mut();
    let known = &mut by_family[family as usize];
    if let Some(topic) = known.get_mut(name) {
        topic.subscribers.remove(&subscriber.connection.id);
        shrink(&mut topic.subscribers);
        if topic.subscribers.is_empty() {
            known.remove(name);
            shrink(known);
        }
    }
    if by_family.iter().all(HashMap::is_empty) {
        TABLES.get().by_space.borrow_mut().remove(&topics.space.id);
        TABLES.get().by_prefix.borrow_mut().remove(topics.space.prefix.bytes(), &topics);
    }
}

/// A delivery walks all the room that a table has.
fn shrink<K: Eq + std::hash::Hash, V>(table: &mut HashMap<K, V>) {
    if table.capacity() > 8 * table.len().max(4) {
        table.shrink_to_fit();
    }
}

impl Topic {
    #[inline(always)]
    fn deliver(&self, heading: Heading, channel: Arg, message: Arg) -> u64 {
        let listening = self.subscribers.values().filter(|subscriber| subscriber.may_hear());
        listening.map(|subscriber| subscriber.deliver(heading, channel, message)).count() as u64
    }
}

impl Topics {
    pub fn family(&self, family: Family) -> Ref<'_, HashMap<Name, Topic>> {
        Ref::map(self.by_family.borrow(), |by_family| &by_family[family as usize])
    }

    /// To the subscribers of this very channel. Returns how many they are.
    #[inline]
    pub fn deliver_by_name(&self, sharded: bool, channel: &[u8], message: Arg) -> u64 {
        let tables = TABLES.get();
        let (family, kind) =
            if sharded { (Family::Shard, &tables.shard_message) } else { (Family::Channel, &tables.message) };
        let known = self.family(family);
        let topic = known.get(channel).filter(|_| self.space.check_open().is_ok());
        topic.map_or(0, |topic| topic.deliver(Heading::Kind(kind.arg()), topic.name.arg(), message))
    }

    /// The same, and to those of each pattern that matches.
    #[inline]
    pub fn deliver(&self, sharded: bool, channel: &[u8], message: Arg) -> u64 {
        let mut count = self.deliver_by_name(sharded, channel, message);
        let patterns = self.family(Family::Pattern);
        if sharded || patterns.is_empty() || self.space.check_open().is_err() {
            return count;
        }
        let mut name = None;
        for topic in patterns.values().filter(|topic| host::pattern_matches(topic.name.arg(), channel)) {
            let name = name.get_or_insert_with(|| Str::new(channel));
            count += topic.deliver(Heading::Pattern(topic.name.arg()), name.arg(), message);
        }
        count
    }
}

/// How many topics of each family one namespace has, or all together.
pub fn counts(space: Option<&Space>) -> [u64; 3] {
    let counted = space.map_or_else(all, |space| of(space).into_iter().collect());
    Family::ALL.map(|family| counted.iter().map(|topics| topics.family(family).len() as u64).sum())
}
