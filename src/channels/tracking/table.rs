//! One namespace's tracked keys and prefixes, under logical names.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use super::by_prefix::ByPrefix;

const MOST_BYTES: usize = 32 << 20;
/// What a key takes beside its name and its readers.
const BYTES_PER_KEY: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader {
    pub client: u64,
    /// Which of the client's commands read the key last.
    pub command: u64,
}

/// By client id.
pub type Readers = SmallVec<[Reader; 1]>;

/// The keys that were read, with the one that was read longest ago first.
#[derive(Default)]
pub struct Keys {
    readers: LinkedHashMap<Box<[u8]>, Readers, foldhash::fast::RandomState>,
    bytes: usize,
}

impl Keys {
    pub fn count(&self) -> usize {
        self.readers.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_over(&self, most_keys: usize) -> bool {
        self.bytes > MOST_BYTES || self.count() > most_keys
    }

    pub fn add(&mut self, key: &[u8], reader: Reader) {
        let Some(readers) = self.readers.to_back(key) else {
            return self.put(key.into(), [reader].into());
        };
        match readers.binary_search_by_key(&reader.client, |known| known.client) {
            Ok(at) => readers[at] = reader,
            Err(at) => {
                readers.insert(at, reader);
                self.bytes += size_of::<Reader>();
            }
        }
    }

    /// For a key that is not in the table.
    pub fn put(&mut self, key: Box<[u8]>, readers: Readers) {
        if !readers.is_empty() {
            self.bytes += weight(&key, &readers);
            self.readers.insert(key, readers);
        }
    }

    #[inline]
    pub fn take(&mut self, key: &[u8]) -> Option<(Box<[u8]>, Readers)> {
        self.readers.remove_entry(key).inspect(|(key, readers)| self.bytes -= weight(key, readers))
    }

    pub fn take_oldest(&mut self) -> Option<(Box<[u8]>, Readers)> {
        self.readers.pop_front().inspect(|(key, readers)| self.bytes -= weight(key, readers))
    }

    pub fn retain(&mut self, keep: impl Fn(Reader) -> bool) {
        for (key, mut readers) in std::mem::take(self).readers {
            readers.retain(|reader| keep(*reader));
            self.put(key, readers);
        }
    }
}

fn weight(key: &[u8], readers: &Readers) -> usize {
    BYTES_PER_KEY + key.len() + readers.len() * size_of::<Reader>()
}

/// One prefix of `BCAST`.
#[derive(Default)]
pub struct Broadcast {
    pub clients: RefCell<BTreeSet<u64>>,
    /// In this round of the event loop, each with the `NOLOOP` client that changed it last.
    pub changed: RefCell<BTreeMap<Box<[u8]>, Option<u64>>>,
}

#[derive(Default)]
pub struct Broadcasts {
    by_name: HashMap<Box<[u8]>, Rc<Broadcast>>,
    pub by_prefix: ByPrefix<Broadcast>,
}

impl Broadcasts {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn join(&mut self, prefix: &[u8], client: u64) {
        let broadcast = self.by_name.entry(prefix.into()).or_insert_with(|| {
            let broadcast = Rc::<Broadcast>::default();
            self.by_prefix.insert(prefix, broadcast.clone());
            broadcast
        });
        broadcast.clients.borrow_mut().insert(client);
    }

    pub fn leave(&mut self, prefix: &[u8], client: u64) {
        let Some(broadcast) = self.by_name.get(prefix).cloned() else { return };
        broadcast.clients.borrow_mut().remove(&client);
        if broadcast.clients.borrow().is_empty() {
            self.by_name.remove(prefix);
            self.by_prefix.remove(prefix, &broadcast);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weight_follows_what_the_table_holds() {
        let (mut keys, mut random) = (Keys::default(), fastrand::Rng::with_seed(1));
        for command in 0..2000 {
            let key = vec![b'k'; random.usize(..20)];
            match random.u8(..20) {
                0 => keys.retain(|reader| reader.client != 1),
                1..4 => drop(keys.take(&key)),
                4 => drop(keys.take_oldest()),
                _ => keys.add(&key, Reader { client: random.u64(..4), command }),
            }
            assert_eq!(
                keys.bytes,
                keys.readers.iter().map(|(key, readers)| weight(key, readers)).sum::<usize>()
            );
        }
    }

    #[test]
    fn the_key_that_was_read_longest_ago_goes_first() {
        let mut keys = Keys::default();
        [b"a", b"b", b"a"].iter().for_each(|key| keys.add(*key, Reader { client: 1, command: 1 }));
        assert_eq!(&*keys.take_oldest().unwrap().0, b"b");
    }
}
