//! Who listens to what in each namespace, and the delivery of one message to them.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::frames::Frames;
use super::subscriber::{Family, Name, Subscriber};
use crate::host::{self, Arg, Global, Heading, Str};
use crate::spaces::{self, Space, SpaceId};

const LONGEST_FRAMED: usize = 4096;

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
    frame: Cell<Frames>,
    message: Str,
    shard_message: Str,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            by_space: RefCell::default(),
            frame: Cell::default(),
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
pub fn around(stored: &[u8]) -> impl Iterator<Item = (Rc<Topics>, &[u8])> {
    let owners = (!TABLES.get().by_space.borrow().is_empty()).then(|| spaces::owners(stored));
    owners.into_iter().flatten().filter_map(|space| Some((of(&space)?, space.prefix.strip(stored)?.bytes())))
}

pub fn add(subscriber: &Rc<Subscriber>, family: Family, name: &[u8]) {
    let (tables, space) = (TABLES.get(), &subscriber.space);
    let mut by_space = tables.by_space.borrow_mut();
    let topics = by_space
        .entry(space.id)
        .or_insert_with(|| Rc::new(Topics { space: space.clone(), by_family: RefCell::default() }));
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
        // One write of a whole frame costs less than the server's seven of its parts. A long message is
        // left to the server, which may not have to copy it.
        let mut frame = TABLES.get().frame.take();
        frame.clear();
        if message.bytes().len() + channel.bytes().len() <= LONGEST_FRAMED {
            frame.message(heading, channel.bytes(), message.bytes());
        }
        let mut count = 0;
        for subscriber in self.subscribers.values().filter(|subscriber| subscriber.may_hear()) {
            subscriber.deliver(&mut frame, heading, channel, message);
            count += 1;
        }
        TABLES.get().frame.set(frame);
        count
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
