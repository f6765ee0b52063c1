//! Has the server bring a number of keys into the processor's cache, side by side.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use crate::host::Str;
use crate::host::exported::exported;

/// The most that `dictPrefetchKeys` takes.
const MOST_KEYS: usize = 64;
/// For their text.
const ROOM: usize = 8192;
const SLOTS: u16 = 16384;

/// The server hashes `sds` strings, whose length and kind lie before their text.
const HEADER: usize = 5;
const SDS_TYPE_16: u8 = 2;

/// Room for Valkey's `hashtableIncrementalFindState`, which takes 40 bytes.
type Search = MaybeUninit<[u64; 8]>;

pub struct Prefetch {
    text: [u8; ROOM],
    used: usize,
    /// For each key, where its text starts, and its slot.
    keys: [(u16, u16); MOST_KEYS],
    count: usize,
}

impl Default for Prefetch {
    fn default() -> Self {
        Self { text: [0; ROOM], used: 0, keys: [(0, 0); MOST_KEYS], count: 0 }
    }
}

impl Prefetch {
    /// Whether the server has the functions, and lays out a string as [`Self::add`] does.
    pub(super) fn is_possible() -> bool {
        let server = exported();
        let has_functions = (server.kvstoreGetDict.is_some() && server.dictPrefetchKeys.is_some())
            || (server.kvstoreGetHashtable.is_some()
                && server.hashtableIncrementalFindInit.is_some()
                && server.hashtableIncrementalFindStep.is_some()
                && server.hashtableIncrementalFindGetResult.is_some()
                && server.hashtableObjectPrefetchValue.is_some());
        let sample = Str::new(&[0; 1000]);
        // SAFETY: in every release, a string this long has at least five bytes of header.
        let [low, high, _, _, kind] =
            unsafe { sample.bytes().as_ptr().sub(HEADER).cast::<[u8; HEADER]>().read() };
        has_functions && u16::from_ne_bytes([low, high]) == 1000 && kind & 7 == SDS_TYPE_16
    }

    /// Adds the key `prefix` + `name`; false if there is no room for it. `slot` counts in a cluster alone.
    #[inline(always)]
    pub fn add(&mut self, prefix: &[u8], name: &[u8], slot: u16) -> bool {
        let (start, length) = (self.used + HEADER, prefix.len() + name.len());
        let (Some(key), Some(room)) =
            (self.keys.get_mut(self.count), self.text.get_mut(self.used..start + length))
        else {
            return false;
        };
        let [low, high] = (length as u16).to_ne_bytes();
        let (header, text) = room.split_at_mut(HEADER);
        header.copy_from_slice(&[low, high, low, high, SDS_TYPE_16]);
        text[..prefix.len()].copy_from_slice(prefix);
        text[prefix.len()..].copy_from_slice(name);
        *key = (start as u16, slot);
        self.used = start + length;
        self.count += 1;
        true
    }

    /// Prefetches and forgets the keys. Returns their number.
    ///
    /// # Safety
    /// `store` must be the `kvstore` of a database's keys, which has a table for each slot if `by_slot`.
    pub(super) unsafe fn run(&mut self, store: *mut c_void, by_slot: bool) -> Option<usize> {
        let (server, added) = (exported(), std::mem::take(&mut self.count));
        self.used = 0;
        let table_of = server.kvstoreGetDict.or(server.kvstoreGetHashtable)?;
        let (mut tables, mut keys, mut count) = ([ptr::null_mut(); MOST_KEYS], [ptr::null(); MOST_KEYS], 0);
        // SAFETY: the caller vouches for the store, whose tables are null while they are empty. The
        // searches change nothing, and end before the keys' text does.
        unsafe {
            let only_table = if by_slot { ptr::null_mut() } else { table_of(store, 0) };
            for &(start, slot) in &self.keys[..added] {
                tables[count] = if by_slot { table_of(store, c_int::from(slot % SLOTS)) } else { only_table };
                keys[count] = self.text.as_ptr().add(start.into()).cast();
                count += usize::from(!tables[count].is_null());
            }
            match server.dictPrefetchKeys {
                Some(prefetch) => prefetch(tables.as_ptr(), keys.as_ptr(), count),
                None => search_side_by_side(&tables[..count], &keys[..count])?,
            }
        }
        Some(count)
    }
}

/// # Safety
/// Each table must be a `hashtable` of a database's keys, and each key an `sds` string.
unsafe fn search_side_by_side(tables: &[*mut c_void], keys: &[*const c_void]) -> Option<()> {
    let server = exported();
    let (begin, step) = server.hashtableIncrementalFindInit.zip(server.hashtableIncrementalFindStep)?;
    let (result, prefetch_value) =
        server.hashtableIncrementalFindGetResult.zip(server.hashtableObjectPrefetchValue)?;
    let mut searches = [Search::uninit(); MOST_KEYS];
    let mut open = [ptr::null_mut(); MOST_KEYS];
    let mut count = keys.len();
    // SAFETY: each search is begun before its steps, and asked for its result after the last.
    unsafe {
        for (index, search) in searches[..count].iter_mut().enumerate() {
            open[index] = search.as_mut_ptr().cast();
            begin(open[index], tables[index], keys[index]);
        }
        while count > 0 {
            for index in 0..std::mem::take(&mut count) {
                let (search, mut found) = (open[index], ptr::null_mut());
                if step(search) {
                    open[count] = search;
                    count += 1;
                } else if result(search, &mut found) {
                    prefetch_value(found);
                }
            }
        }
    }
    Some(())
}
