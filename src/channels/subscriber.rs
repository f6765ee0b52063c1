//! One connection with subscriptions, and whether it may still hear them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashSet;

use super::frames::{Frames, speaks_resp3};
use super::permission;
use crate::compat::redis72::Backlog;
use crate::host::{Arg, Connection, Ctx, Heading, Str};
use crate::spaces::Space;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Channel,
    Pattern,
    Shard,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    pub fn subscribe(self) -> &'static str {
        ["subscribe", "psubscribe", "ssubscribe"][self as usize]
    }

    pub fn unsubscribe(self) -> &'static str {
        ["unsubscribe", "punsubscribe", "sunsubscribe"][self as usize]
    }
}

/// A logical channel or pattern.
pub type Name = Rc<[u8]>;

pub struct Subscriber {
    pub connection: Rc<Connection>,
    pub space: Rc<Space>,
    /// By family.
    pub names: RefCell<[HashSet<Name>; 3]>,
    /// Of all those names together.
    pub bytes: Cell<usize>,
    /// `None` while its protocol may have changed.
    pub resp3: Cell<Option<bool>>,
    /// A message may come in the middle of a reply of its own, and only the server can hold it back.
    pub runs_commands: Cell<bool>,
    backlog: Backlog,
    user: Str,
    /// Where it first subscribed: an ACL may allow a command in some databases alone.
    db: i32,
    checked_at: Cell<u64>,
    checked_acl: Cell<Option<u64>>,
    is_cut_off: Cell<bool>,
}

impl Subscriber {
    pub fn new(connection: Rc<Connection>, space: Rc<Space>, user: Str, db: i32) -> Self {
        Self {
            checked_acl: Cell::new(permission::fingerprint(user.arg())),
            connection,
            space,
            names: RefCell::default(),
            bytes: Cell::new(0),
            resp3: Cell::new(None),
            runs_commands: Cell::new(false),
            backlog: Backlog::default(),
            user,
            db,
            checked_at: Cell::new(permission::epoch()),
            is_cut_off: Cell::new(false),
        }
    }

    pub fn counts(&self) -> [usize; 3] {
        self.names.borrow().each_ref().map(HashSet::len)
    }

    /// The number that a confirmation shows.
    pub fn count_for(&self, family: Family) -> usize {
        let [channels, patterns, shards] = self.counts();
        if family == Family::Shard { shards } else { channels + patterns }
    }

    pub fn speaks_resp3(&self) -> bool {
        let resp3 = self.resp3.get().unwrap_or_else(|| speaks_resp3(self.connection.id));
        self.resp3.set(Some(resp3));
        resp3
    }

    #[inline(always)]
    pub fn deliver(&self, frame: &mut Frames, heading: Heading, channel: Arg, message: Arg) {
        let frame =
            self.resp3.get().filter(|_| !self.runs_commands.get()).and_then(|resp3| frame.in_protocol(resp3));
        if !frame.is_some_and(|frame| self.connection.try_write(frame)) {
            self.connection.deliver(heading, channel, message);
        }
        self.check_backlog();
    }

    #[inline(always)]
    pub fn check_backlog(&self) {
        if self.backlog.is_too_long(&self.connection) {
            self.cut_off();
        }
    }

    /// Closes the connection if it may not, as the server does with its own subscribers.
    #[inline(always)]
    pub fn may_hear(&self) -> bool {
        if self.checked_at.get() != permission::epoch() {
            self.check();
        }
        !self.is_cut_off.get()
    }

    #[cold]
    fn check(&self) {
        self.checked_at.set(permission::epoch());
        let user = Ctx::background().user_of_client(self.connection.id);
        let allows = |family: Family| {
            let names = &self.names.borrow()[family as usize];
            let each = names.iter().map(|name| &**name);
            names.is_empty()
                || permission::check_subscribe(
                    self.user.arg(),
                    self.db,
                    &self.space,
                    family.subscribe(),
                    each,
                )
                .is_ok()
        };
        let acl = permission::fingerprint(self.user.arg());
        let is_allowed = self.checked_acl.replace(acl) == acl || Family::ALL.into_iter().all(allows);
        if !is_allowed || user.is_none_or(|user| user.bytes() != self.user.bytes()) {
            self.cut_off();
        }
    }

    pub fn cut_off(&self) {
        if !self.is_cut_off.replace(true) {
            Ctx::background().close_client(self.connection.id);
        }
    }
}
