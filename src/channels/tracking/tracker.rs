//! One connection with tracking on, and the command that it is at.
//!
//! The filter sees a read before it runs, and the key may change in between: by an eviction, in a
//! transaction, in a pause. So a command is *open* until it has surely run, and the keys that it reads
//! stay in the table for as long as it is.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::options::Options;
use super::table::Reader;
use crate::channels::frames::{Frames, speaks_resp3};
use crate::channels::{permission, subscriptions};
use crate::host::{self, Arg, Connection, Ctx, Str};
use crate::spaces::Space;

/// Most scripts write fewer keys. Forgetting one costs its author a needless invalidation.
const MOST_OWN_WRITES: usize = 10_000;

/// What tracking has to know of a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// `EXEC` or `DISCARD`.
    End,
    /// `CLIENT CACHING YES` or `NO`.
    Caching(bool),
    /// Any other `CLIENT` command.
    Client,
    /// It may block.
    Waits,
    Other,
}

pub struct Tracker {
    pub connection: Rc<Connection>,
    /// Where it turned tracking on.
    pub space: Rc<Space>,
    user: Str,
    pub options: RefCell<Options>,
    /// The epoch in which its permission for `BCAST` was last found.
    checked_at: Cell<u64>,
    pub lost_target: Cell<bool>,
    /// `CLIENT CACHING` holds for this command, and whether it will for the next.
    pub caching: Cell<bool>,
    keeps_caching: Cell<bool>,
    command: Cell<u64>,
    is_open: Cell<bool>,
    /// Its command may run in a later round of the event loop.
    pub may_run_later: Cell<bool>,
    /// For `NOLOOP`: the key of an event is the very string that the command had.
    own_writes: RefCell<HashMap<usize, Str>>,
}

impl Tracker {
    pub fn new(connection: Rc<Connection>, space: Rc<Space>, user: Str) -> Self {
        Self {
            connection,
            space,
            user,
            options: RefCell::default(),
            checked_at: Cell::new(permission::epoch()),
            lost_target: Cell::new(false),
            caching: Cell::new(false),
            keeps_caching: Cell::new(true),
            command: Cell::new(0),
            is_open: Cell::new(false),
            may_run_later: Cell::new(false),
            own_writes: RefCell::default(),
        }
    }

    /// A transaction counts as one command.
    pub fn begin(&self, step: Step, in_transaction: bool) {
        if !in_transaction {
            self.close();
            self.caching.update(|caching| caching && self.keeps_caching.get());
        }
        self.keeps_caching.set(matches!(step, Step::Client | Step::Caching(_)));
        self.may_run_later
            .set((in_transaction && step != Step::End) || step == Step::Waits || host::is_paused());
        let options = self.options.borrow();
        if step == Step::Caching(true) && options.opt_in || step == Step::Caching(false) && options.opt_out {
            self.caching.set(true);
        }
    }

    /// Returns whether it was closed.
    pub fn open(&self) -> bool {
        !self.is_open.replace(true)
    }

    pub fn close(&self) {
        if self.is_open.replace(false) {
            self.command.update(|command| command + 1);
            if !self.own_writes.borrow().is_empty() {
                self.own_writes.take();
            }
        }
    }

    /// As which reader its command is to be remembered, if at all.
    pub fn reader(&self) -> Option<Reader> {
        let options = self.options.borrow();
        let wanted = if self.caching.get() { !options.opt_out } else { !options.opt_in };
        (wanted && !options.broadcast)
            .then(|| Reader { client: self.connection.id, command: self.command.get() })
    }

    pub fn is_still_reading(&self, reader: Reader) -> bool {
        self.is_open.get() && reader.command == self.command.get()
    }

    pub fn note_write(&self, key: Arg) {
        let mut own_writes = self.own_writes.borrow_mut();
        let Options { no_loop, broadcast, .. } = *self.options.borrow();
        // To the server's broadcasts, a script's writes are not those of its client.
        if no_loop && !(broadcast && host::script_is_running()) && own_writes.len() < MOST_OWN_WRITES {
            own_writes.insert(key.identity(), key.hold());
        }
    }

    pub fn has_written(&self, key: Arg) -> bool {
        self.own_writes.borrow().contains_key(&key.identity())
    }

    /// `BCAST` needs no read to learn names, so it ends with the login or the permission that began it.
    pub fn may_hear_broadcasts(&self) -> bool {
        let still_may = || {
            let user = Ctx::background().user_of_client(self.connection.id);
            user.is_some_and(|user| user.bytes() == self.user.bytes())
                && permission::check_broadcast(self.user.arg(), &self.space).is_ok()
        };
        let may = self.checked_at.get() == permission::epoch() || still_may();
        if may {
            self.checked_at.set(permission::epoch());
        }
        may
    }

    pub fn invalidate_all(&self) {
        let mut null = Frames::default();
        null.null(self.options.borrow().redirect.is_none_or(speaks_resp3));
        self.send(null.bytes());
    }

    /// `keys` is an array or a null, in the protocol.
    pub fn send(&self, keys: &[u8]) {
        match self.options.borrow().redirect {
            Some(target) if subscriptions::take_redirected(target, keys) => return,
            Some(target) if Connection::find(target).is_none() => self.lost_target.set(true),
            _ => {}
        }
        self.connection.invalidate(keys);
    }
}
