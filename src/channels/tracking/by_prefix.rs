//! From a stored name to what is kept for the namespaces that hold it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

type Entries<T> = HashMap<Box<[u8]>, SmallVec<[Rc<T>; 1]>>;

/// Prefixes come in few lengths, so a search is one look-up for each length in use.
pub struct ByPrefix<T>(BTreeMap<usize, Entries<T>>);

impl<T> Default for ByPrefix<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByPrefix<T> {
    pub fn insert(&mut self, prefix: &[u8], item: Rc<T>) {
        self.0.entry(prefix.len()).or_default().entry(prefix.into()).or_default().push(item);
    }

    pub fn remove(&mut self, prefix: &[u8], item: &Rc<T>) {
        let Some(entries) = self.0.get_mut(&prefix.len()) else { return };
        if let Some(items) = entries.get_mut(prefix) {
            items.retain(|other| !Rc::ptr_eq(other, item));
            if items.is_empty() {
                entries.remove(prefix);
            }
        }
        if entries.is_empty() {
            self.0.remove(&prefix.len());
        }
    }

    /// Each item whose prefix starts the name, with the rest of the name.
    #[inline]
    pub fn around<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = (&'a Rc<T>, &'a [u8])> {
        self.0.iter().take_while(|&(&length, _)| length <= name.len()).flat_map(|(&length, entries)| {
            let (prefix, rest) = name.split_at(length);
            entries.get(prefix).into_iter().flatten().map(move |item| (item, rest))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_every_prefix_around_it_and_no_other() {
        let mut table = ByPrefix::default();
        let items = ["shadow:", "shadow:a:", "shadow:b:", "a:"].map(Rc::new);
        items.iter().for_each(|item| table.insert(item.as_bytes(), item.clone()));
        let found = |table: &ByPrefix<&'static str>| -> Vec<(&str, Vec<u8>)> {
            table.around(b"shadow:a:k").map(|(item, rest)| (**item, rest.to_vec())).collect()
        };
        assert_eq!(found(&table), [("shadow:", b"a:k".to_vec()), ("shadow:a:", b"k".to_vec())]);
        table.remove(b"shadow:", &items[0]);
        assert_eq!(found(&table), [("shadow:a:", b"k".to_vec())]);
        assert_eq!(table.around(b"a").count(), 0);
    }
}
