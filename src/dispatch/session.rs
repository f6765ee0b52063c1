//! What the filter remembers of a connection. None of it decides a namespace: that follows from the
//! login and the command alone, and this only saves asking the server each time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::catalogue::Commands;
use super::login::{self, Login};
use super::relay::Ticket;
use super::transaction::Transaction;
use crate::host::{self, Ctx, Global, Intercepted, Str};
use crate::tenants;
use crate::usage::expiry::Watch;

pub struct Session {
    pub id: u64,
    login: RefCell<Rc<Login>>,
    /// The `login::epoch` of `login`; `None` after a command that may have changed the user.
    epoch: Cell<Option<u64>>,
    database: Cell<Option<i32>>,
    /// A command of the client has been run, so it is not one that has yet to log in as `default`.
    pub has_run: Cell<bool>,
    pub has_subscribed: Cell<bool>,
    /// Set from `MULTI` on. The server may have rejected that.
    pub transaction: RefCell<Option<Transaction>>,
    /// For the command on its way to the relay, or those of a transaction, in order.
    pub tickets: RefCell<VecDeque<Ticket>>,
    pub watch: Cell<Option<Watch>>,
    /// The name of the last command that the filter may have changed.
    filtered: RefCell<Option<Str>>,
    /// Of `PSUBSCRIBE`, for `PUBSUB NUMPAT`.
    pub patterns: RefCell<HashSet<Vec<u8>>>,
}

static SESSIONS: Global<RefCell<HashMap<u64, Rc<Session>>>> = Global::new();

#[inline]
pub fn find(client: u64) -> Option<Rc<Session>> {
    SESSIONS.get().borrow().get(&client).cloned()
}

pub fn all() -> Vec<Rc<Session>> {
    SESSIONS.get().borrow().values().cloned().collect()
}

pub fn forget(client: u64) {
    let session = SESSIONS.get().borrow_mut().remove(&client);
    drop(session);
}

/// The session of a client, with its login up to date. `None` for a client without a user: the
/// primary's link, the AOF, a script or another module.
#[inline]
pub fn of(client: u64) -> Option<Rc<Session>> {
    match find(client) {
        Some(session) if session.epoch.get() == Some(login::epoch()) => Some(session),
        outdated => refresh(client, outdated),
    }
}

fn refresh(client: u64, known: Option<Rc<Session>>) -> Option<Rc<Session>> {
    let Some(name) = Ctx::background().user_of_client(client) else {
        return known.and_then(|_| {
            forget(client);
            None
        });
    };
    tenants::confirm_login(client, name.bytes());
    let login = Rc::new(Login::new(name));
    let session = known.unwrap_or_else(|| Session::open(client, login.clone()));
    session.login.replace(login);
    session.epoch.set(Some(login::epoch()));
    Some(session)
}

impl Session {
    fn open(id: u64, login: Rc<Login>) -> Rc<Self> {
        host::start_listeners();
        // The connection may be older than the module.
        let info = host::client_info(id);
        let session = Rc::new(Self {
            id,
            epoch: Cell::new(None),
            database: Cell::new(info.as_ref().map(|info| info.database)),
            has_run: Cell::new(false),
            has_subscribed: Cell::new(false),
            transaction: RefCell::new(
                info.filter(|info| info.in_transaction).map(|_| Transaction::new(false)),
            ),
            login: RefCell::new(login),
            tickets: RefCell::default(),
            watch: Cell::new(None),
            filtered: RefCell::default(),
            patterns: RefCell::default(),
        });
        SESSIONS.get().borrow_mut().insert(id, session.clone());
        session
    }

    #[inline]
    pub fn login(&self) -> Rc<Login> {
        self.login.borrow().clone()
    }

    /// A command that comes while another module yields is put off, and then passes the filter again.
    #[inline(always)]
    pub fn has_filtered(&self, command: &Intercepted) -> bool {
        self.filtered.borrow().as_ref().is_some_and(|name| name.arg().identity() == command.name().identity())
    }

    /// Not for a script in place, which has to open its scope again.
    #[inline(always)]
    pub fn note_filtered(&self, command: &Intercepted, commands: &Commands) {
        if !commands.alone && !super::script::has_scope() {
            self.filtered.replace(Some(command.name().hold()));
        }
    }

    pub fn doubt_login(&self) {
        self.epoch.set(None);
    }

    pub fn doubt_database(&self) {
        self.database.set(None);
    }

    #[inline]
    pub fn database(&self) -> i32 {
        self.database.get().unwrap_or_else(|| {
            let database = host::client_info(self.id).map_or(0, |info| info.database);
            self.database.set(Some(database));
            database
        })
    }

    /// Whether a command would be queued. Asks the server at most once for each `MULTI`.
    #[inline(always)]
    pub fn in_transaction(&self) -> bool {
        let mut transaction = self.transaction.borrow_mut();
        if let Some(open) = transaction.as_mut().filter(|open| !open.confirmed) {
            open.confirmed = host::client_info(self.id).is_some_and(|info| info.in_transaction);
            transaction.take_if(|open| !open.confirmed);
        }
        transaction.is_some()
    }

    pub fn has_queued_relays(&self) -> bool {
        !self.tickets.borrow().is_empty() && self.in_transaction()
    }
}

/// Closes connections that `ns.tenant-users` has just confined, if they hold something from before:
/// a subscription, a monitor, tracking or a wait for keys.
pub fn close_newly_confined() {
    let Ok(list) = Ctx::background().call(c"CLIENT", &[b"LIST"]) else { return };
    for line in list.get().bytes().split(|&byte| byte == b'\n') {
        let field = |name| super::answers::client_field(line, name).unwrap_or_default();
        let Some(id) = crate::rewrite::parse_integer(field("id")).map(|id| id as u64) else { continue };
        let was_confined = find(id).is_some_and(|session| session.login().confined);
        let holds_something = field("flags").iter().any(|flag| b"POtb".contains(flag));
        if holds_something && !was_confined && Login::new(Str::new(field("user"))).confined {
            Ctx::background().close_client(id);
        }
    }
}
