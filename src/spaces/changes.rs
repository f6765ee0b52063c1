//! The keys that come and go while a listing runs in slices, so that its reply can be true at one moment.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::space::Space;
use crate::host::Global;
use crate::keyspace::Names;

struct Journal {
    space: Rc<Space>,
    db: i32,
    /// Logical ones.
    names: RefCell<Names>,
    is_flushed: Cell<bool>,
}

static JOURNALS: Global<RefCell<Vec<Rc<Journal>>>> = Global::new();

/// Notes the changes in one database of a namespace for as long as it lives.
pub(super) struct Changes(Rc<Journal>);

impl Changes {
    pub fn follow(space: &Rc<Space>, db: i32) -> Self {
        let journal = Rc::new(Journal {
            space: space.clone(),
            db,
            names: RefCell::default(),
            is_flushed: Cell::new(false),
        });
        JOURNALS.get().borrow_mut().push(journal.clone());
        Self(journal)
    }

    /// `None` after a flush, whose keys go unnamed.
    pub fn end(self) -> Option<Names> {
        (!self.0.is_flushed.get()).then(|| self.0.names.take())
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        JOURNALS.get().borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.0));
    }
}

/// A key of this namespace has come or gone. Takes its stored name.
#[inline]
pub(super) fn note_key(space: &Space, db: i32, key: &[u8]) {
    for journal in JOURNALS.get().borrow().iter().filter(|own| (own.space.id, own.db) == (space.id, db)) {
        journal.names.borrow_mut().insert(space.logical(key));
    }
}

pub(super) fn note_flush(space: &Space) {
    let lies_in =
        |inner: &Space, outer: &Space| inner.id == outer.id || inner.outer().any(|it| it.id == outer.id);
    for journal in JOURNALS.get().borrow().iter() {
        journal
            .is_flushed
            .update(|was| was || lies_in(space, &journal.space) || lies_in(&journal.space, space));
    }
}
