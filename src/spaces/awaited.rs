//! The keys that connections watch, and those of their queued and blocked commands. These will not pass the filter
//! again, so a flush removes them at its first moment.

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};

use crate::host::{Arg, Global, Str};
use crate::keyspace::{Drain, Names};

#[derive(Default)]
struct Keys {
    queued: Vec<Str>,
    watched: Names,
    /// Of the last command that may have blocked.
    blocked: Vec<Str>,
    /// The memory of the watches and the queued commands in the shadow.
    shadow_bytes: u64,
}

static ALL: Global<RefCell<Vec<Weak<RefCell<Keys>>>>> = Global::new();

/// Those of one connection, by their stored names.
#[derive(Default)]
pub struct Awaited(OnceCell<Rc<RefCell<Keys>>>);

impl Awaited {
    fn keys(&self) -> &RefCell<Keys> {
        self.0.get_or_init(|| {
            let (keys, mut all) = (Rc::default(), ALL.get().borrow_mut());
            if all.len() == all.capacity() {
                all.retain(|keys| keys.strong_count() > 0);
            }
            all.push(Rc::downgrade(&keys));
            keys
        })
    }

    #[inline]
    pub fn queue(&self, key: Arg) {
        self.keys().borrow_mut().queued.push(key.hold());
    }

    pub fn block<'k>(&self, keys: impl Iterator<Item = Arg<'k>>) {
        let blocked = &mut self.keys().borrow_mut().blocked;
        blocked.clear();
        blocked.extend(keys.map(Arg::hold));
    }

    pub fn watch(&self, key: Arg) {
        self.keys().borrow_mut().watched.insert(key.bytes());
    }

    pub fn add_shadow_bytes(&self, bytes: u64) {
        self.keys().borrow_mut().shadow_bytes += bytes;
    }

    pub fn shadow_bytes(&self) -> u64 {
        self.0.get().map_or(0, |keys| keys.borrow().shadow_bytes)
    }

    #[inline]
    pub fn clear(&self) {
        if let Some(keys) = self.0.get() {
            let Keys { queued, watched, shadow_bytes, .. } = &mut *keys.borrow_mut();
            *shadow_bytes = 0;
            queued.clear();
            queued.shrink_to(64);
            *watched = Names::default();
        }
    }
}

pub(super) fn for_each(mut visit: impl FnMut(Arg)) {
    let all: Vec<_> = ALL.get().borrow().iter().filter_map(Weak::upgrade).collect();
    for keys in all {
        let keys = keys.borrow();
        keys.queued.iter().chain(&keys.blocked).for_each(|key| visit(key.arg()));
        let mut watched = Drain::from(keys.watched.clone());
        while watched.take_some(|name| visit(Str::new(name).arg())) {}
    }
}
