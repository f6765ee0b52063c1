//! What the filter remembers of a connection. None of it decides a namespace: that follows from the
//! credential and the command alone, and this only saves asking the server each time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::call::{Call, Origin, Ticket};
use super::catalogue::Commands;
use super::credential::Credential;
use super::room::Claims;
use crate::error::Result;
use crate::host::{self, Ctx, Global, Intercepted, KeyAccess, Str, client_field};
use crate::rewrite::{Args, Keys, Route, Spec, parse_integer};
use crate::spaces::{Awaited, Space};
use crate::tenants;
use crate::usage::expiry::Watch;

pub struct Session {
    pub id: u64,
    credential: RefCell<Rc<Credential>>,
    /// A command may have changed the user.
    doubted: Cell<bool>,
    database: Cell<Option<i32>>,
    last: RefCell<Option<Destination>>,
    /// A command of the client has been run, so it is not one that has yet to log in as `default`.
    pub has_run: Cell<bool>,
    pub has_subscribed: Cell<bool>,
    /// Set from `MULTI` on. The server may have rejected that.
    pub transaction: RefCell<Option<Transaction>>,
    /// For the command on its way to the relay, or those of a transaction, in order.
    pub tickets: RefCell<VecDeque<Ticket>>,
    pub watch: Cell<Option<Watch>>,
    pub awaited: Awaited,
    /// The name of a command that came while another module yielded, and so may pass the filter again.
    pub put_off: RefCell<Option<Str>>,
    /// It may have subscriptions or tracking in a namespace.
    pub listens: Cell<bool>,
}

#[derive(Default)]
pub struct Transaction {
    /// The server is known to have accepted the `MULTI`.
    pub confirmed: bool,
    pub began_confined: bool,
    pub login_queued: bool,
    pub select_queued: bool,
    /// Where commands queued from now on will run, after a `SELECT`.
    pub database: Option<i32>,
    pub claims: Claims,
    /// Of the last command queued in a namespace. It pays for the `EXEC`.
    pub payer: Option<Rc<Space>>,
    /// The keys under the shadow prefix that an ordinary user has queued writes to.
    pub foreign: Vec<Str>,
}

/// Where its last proven command went, which is mostly where the next one goes.
struct Destination {
    route: Route,
    space: Rc<Space>,
    /// A change to an ACL has no event, so this holds for one tick.
    tick: u64,
}

/// Ids count up, so connections that are open at the same time rarely share a slot.
const SLOTS: usize = 1024;

/// A client that was seen lately, and its session if it has a user.
type Recent = (Option<u64>, Option<Rc<Session>>);

struct Sessions {
    all: RefCell<HashMap<u64, Rc<Session>>>,
    recent: [RefCell<Recent>; SLOTS],
    ticks: Cell<u64>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            all: RefCell::default(),
            recent: std::array::from_fn(|_| RefCell::default()),
            ticks: Cell::new(0),
        }
    }
}

static SESSIONS: Global<Sessions> = Global::new();

#[inline]
pub fn find(client: u64) -> Option<Rc<Session>> {
    let sessions = SESSIONS.get();
    let recent = sessions.recent[client as usize % SLOTS].borrow().1.clone();
    recent.filter(|session| session.id == client).or_else(|| sessions.all.borrow().get(&client).cloned())
}

pub fn all() -> Vec<Rc<Session>> {
    SESSIONS.get().all.borrow().values().cloned().collect()
}

pub fn forget(client: u64) {
    let sessions = SESSIONS.get();
    sessions.recent[client as usize % SLOTS].take();
    let session = sessions.all.borrow_mut().remove(&client);
    drop(session);
}

pub fn tick() {
    SESSIONS.get().ticks.update(|ticks| ticks + 1);
}

/// The session of a client, with its credential up to date. `None` for a client without a user: the
/// primary's link, the AOF, a script or another module.
#[inline(always)]
pub fn of(client: u64) -> Option<Rc<Session>> {
    let slot = &SESSIONS.get().recent[client as usize % SLOTS];
    if let (Some(seen), session) = &*slot.borrow()
        && *seen == client
        && session.as_ref().is_none_or(|session| session.is_current())
    {
        return session.clone();
    }
    let session = refresh(client);
    slot.replace((Some(client), session.clone()));
    session
}

#[inline(never)]
fn refresh(client: u64) -> Option<Rc<Session>> {
    let known = find(client);
    if known.as_ref().is_some_and(|session| session.is_current()) {
        return known;
    }
    let Some(name) = Ctx::background().user_of_client(client) else {
        forget(client);
        return None;
    };
    let turned_away = tenants::confirm_login(client, name.bytes()).err();
    let credential = Rc::new(Credential::new(name).turned_away(turned_away));
    let session = known.unwrap_or_else(|| Session::open(client, credential.clone()));
    session.credential.replace(credential);
    session.doubted.set(false);
    session.last.take();
    Some(session)
}

impl Session {
    fn open(id: u64, credential: Rc<Credential>) -> Rc<Self> {
        host::start_listeners();
        // The connection may be older than the module.
        let info = host::client_info(id);
        let session = Rc::new(Self {
            id,
            credential: RefCell::new(credential),
            doubted: Cell::new(false),
            database: Cell::new(info.as_ref().map(|info| info.database)),
            last: RefCell::default(),
            has_run: Cell::new(false),
            has_subscribed: Cell::new(info.as_ref().is_some_and(|info| info.subscribed)),
            transaction: RefCell::new(
                info.filter(|info| info.in_transaction).map(|_| Transaction::default()),
            ),
            tickets: RefCell::default(),
            watch: Cell::new(None),
            awaited: Awaited::default(),
            put_off: RefCell::default(),
            listens: Cell::new(false),
        });
        SESSIONS.get().all.borrow_mut().insert(id, session.clone());
        session
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        !self.doubted.get() && self.credential.borrow().is_current()
    }

    #[inline(always)]
    pub fn credential(&self) -> Rc<Credential> {
        self.credential.borrow().clone()
    }

    /// A command that it has sent, not yet counted against any rate.
    #[inline(always)]
    pub fn call(
        &self,
        spec: &'static Spec,
        commands: &'static Commands,
        space: Rc<Space>,
        route: Route,
    ) -> Call {
        let (credential, client) = (self.credential(), self.id);
        Call { spec, commands, space, credential, client, route, origin: Origin::Client, paid: false }
    }

    #[inline(always)]
    pub fn is_confined(&self) -> bool {
        self.credential.borrow().confined
    }

    /// The namespace of a command with these wrappers, and whether the caller is *proven* there. The filter
    /// runs before the server has checked the caller, so only a proven one may use up a tenant's limits in it.
    #[inline(always)]
    pub fn space(&self, route: Route, args: &(impl Args + ?Sized)) -> Result<(Rc<Space>, bool)> {
        self.same_space(route, args).map_or_else(|| self.find_space(route, args), |space| Ok((space, true)))
    }

    /// The namespace of its last proven command, if this one goes there too.
    #[inline(always)]
    pub fn same_space(&self, route: Route, args: &(impl Args + ?Sized)) -> Option<Rc<Space>> {
        let last = self.last.borrow();
        let last = last.as_ref()?;
        ((last.route.tenant_at, last.route.run_at, last.route.shadow)
            == (route.tenant_at, route.run_at, route.shadow)
            && (!route.shadow || last.route.explicit == route.explicit)
            && route.run_at.is_none_or(|at| last.space.run_name() == Some(args.at(at)))
            && route.tenant_at.is_none_or(|at| last.space.tenant.as_deref() == Some(args.at(at)))
            && (!route.names_another() || last.tick == SESSIONS.get().ticks.get()))
        .then(|| last.space.clone())
    }

    pub fn uses_namespaces(&self) -> bool {
        self.last.borrow().is_some()
    }

    /// It has no transaction open, and neither subscribes nor tracks.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        !self.listens.get() && self.transaction.borrow().is_none()
    }

    #[inline(never)]
    fn find_space(&self, route: Route, args: &(impl Args + ?Sized)) -> Result<(Rc<Space>, bool)> {
        let credential = self.credential();
        let space = credential.space(route.read(args))?;
        space.view.open();
        let limits = space.limits();
        let is_free = !route.names_another() || !(limits.maxrate | limits.maxcpu > 0 || limits.bind_writes());
        let has_logged_in =
            || self.has_run.get() || credential.name.bytes() != b"default" || self.in_transaction();
        let may =
            |access| credential.may_access(self.database(), [Str::new(space.prefix.bytes()).arg()], access);
        let proven = is_free || (has_logged_in() && (may(KeyAccess::Write) || may(KeyAccess::Read)));
        let tick = SESSIONS.get().ticks.get();
        self.last.replace(proven.then(|| Destination { route, space: space.clone(), tick }));
        Ok((space, proven))
    }

    /// Keeps the keys of a `WATCH`, or of a command that waits, for a flush that may start meanwhile.
    #[inline(always)]
    pub fn await_keys(&self, command: &Intercepted, spec: &Spec, keys: &Keys, is_queued: bool) {
        if is_queued {
            keys.keys().for_each(|(index, _)| self.awaited.queue(command.arg(index)));
        } else if spec.rule.wait.is_some() {
            self.awaited.block(keys.keys().map(|(index, _)| command.arg(index)));
        } else if spec.rule.binds_connection {
            keys.keys().for_each(|(index, _)| self.awaited.watch(command.arg(index)));
        }
    }

    /// The server and the module keep the arguments of this command of the shadow.
    pub fn note_held(&self, command: &Intercepted) {
        const PER_ARGUMENT: usize = 128;
        let bytes: usize = (0..command.count()).map(|index| PER_ARGUMENT + 2 * command.at(index).len()).sum();
        self.awaited.add_shadow_bytes(bytes as u64);
    }

    pub fn doubt_login(&self) {
        self.doubted.set(true);
    }

    pub fn doubt_database(&self) {
        self.database.set(None);
    }

    /// Where its next command will run, if a `SELECT` that it has queued succeeds.
    #[inline(always)]
    pub fn database(&self) -> i32 {
        let queued = self.transaction.borrow().as_ref().and_then(|open| open.database);
        queued.or(self.database.get()).unwrap_or_else(|| self.ask_database())
    }

    #[cold]
    fn ask_database(&self) -> i32 {
        let database = host::client_info(self.id).map_or(0, |info| info.database);
        self.database.set(Some(database));
        database
    }

    /// Whether a command would be queued. Asks the server at most once for each `MULTI`.
    #[inline(always)]
    pub fn in_transaction(&self) -> bool {
        let confirmed = self.transaction.borrow().as_ref().map(|open| open.confirmed);
        confirmed.is_some_and(|confirmed| confirmed || self.confirm_transaction())
    }

    #[inline(never)]
    fn confirm_transaction(&self) -> bool {
        let confirmed = host::client_info(self.id).is_some_and(|info| info.in_transaction);
        let mut transaction = self.transaction.borrow_mut();
        transaction.take_if(|open| {
            open.confirmed = confirmed;
            !confirmed
        });
        confirmed
    }

    #[inline(always)]
    pub fn awaits_login(&self) -> bool {
        self.transaction.borrow().as_ref().is_some_and(|open| open.login_queued)
    }
}

/// The memory that a connection holds in the shadow, if any.
pub fn shadow_holdings(client: u64) -> Option<u64> {
    let session = find(client)?;
    let own = Some(session.awaited.shadow_bytes()).filter(|&bytes| bytes > 0);
    own.into_iter().chain(crate::channels::shadow_holdings(client)).reduce(|one, other| one + other)
}

/// Closes connections that `ns.tenant-users` has just confined, if they hold something from before:
/// a subscription, a monitor, tracking or a wait for keys.
pub fn close_newly_confined() {
    let Ok(list) = Ctx::background().call(c"CLIENT", &[b"LIST"]) else { return };
    for line in list.get().bytes().split(|&byte| byte == b'\n') {
        let field = |name| client_field(line, name).unwrap_or_default();
        let Some(id) = parse_integer(field("id")).map(|id| id as u64) else { continue };
        let was_confined = find(id).is_some_and(|session| session.is_confined());
        let holds_something = field("flags").iter().any(|flag| b"POtb".contains(flag))
            || crate::channels::subscribed_in(id).is_some();
        if holds_something && !was_confined && Credential::new(Str::new(field("user"))).confined {
            Ctx::background().kill_client(id);
        }
    }
}
