//! Writing to a connection outside its own command: messages and invalidations.
//!
//! Redis 8 hands an idle client to an I/O thread, and nothing may write to it then. It keeps
//! those in subscribed mode or with tracking on, and each write here first makes sure of that.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::context::Ctx;
use super::exported::{self, RawClient, exported};
use super::global::Global;
use super::server::client_info;
use super::string::Arg;
use super::subscribed_mode::socket_if_idle;

pub struct Connection {
    pub id: u64,
    /// `None` from the moment that the server frees the client.
    raw: Cell<Option<RawClient>>,
    /// Out of subscribed mode, until its running command is done.
    lifted: Cell<bool>,
}

type Write = Box<dyn FnOnce()>;

#[derive(Default)]
struct Connections {
    by_id: RefCell<HashMap<u64, Rc<Connection>>>,
    lifted: RefCell<Vec<Rc<Connection>>>,
    background_calls: Cell<u32>,
    put_off: RefCell<VecDeque<Write>>,
}

static CONNECTIONS: Global<Connections> = Global::new();

/// Whether the server exports all that this file calls.
pub fn can_reach_connections() -> bool {
    let server = exported();
    server.lookupClientByID.is_some()
        && server.authRequired.is_some()
        && server.clientCommand.is_some()
        && server.addReplyProto.is_some()
        && server.addReplyPubsubMessage.is_some()
        && server.addReplyPubsubPatMessage.is_some()
        && server.sendTrackingMessage.is_some()
        && server.updateClientMemUsageAndBucket.is_some()
        && (has_subscribed_mode() || server.getClientOutputBufferMemoryUsage.is_some())
}

/// Whether the server lets the module put a client in subscribed mode. If not, asking for it does nothing.
#[inline(always)]
pub fn has_subscribed_mode() -> bool {
    exported().markClientAsPubSub.is_some() && exported().unmarkClientAsPubSub.is_some()
}

/// Calls one of the functions that [`can_reach_connections`] has found.
macro_rules! server {
    ($name:ident) => {
        exported().$name.expect(concat!("the server lacks ", stringify!($name)))
    };
}

pub(super) fn forget(id: u64) {
    if let Some(connection) = CONNECTIONS.get().by_id.borrow_mut().remove(&id) {
        connection.raw.set(None);
    }
}

/// Runs a call of the background context. The server holds back a push to the client whose command
/// it is working on, and appends it to the reply of the outermost call. In the filter that would be
/// this call, so writes wait until it has returned.
#[inline]
pub(super) fn in_background<T>(call: impl FnOnce() -> T) -> T {
    let connections = CONNECTIONS.get();
    connections.background_calls.update(|depth| depth + 1);
    let result = call();
    connections.background_calls.update(|depth| depth - 1);
    while !must_wait() {
        let Some(write) = connections.put_off.borrow_mut().pop_front() else { break };
        write();
    }
    result
}

#[inline(always)]
fn must_wait() -> bool {
    CONNECTIONS.get().background_calls.get() > 0
}

#[cold]
fn put_off(write: impl FnOnce() + 'static) {
    CONNECTIONS.get().put_off.borrow_mut().push_back(Box::new(write));
}

/// Does `work` while the server takes a subscriber for a normal client. `None` if it is no subscriber.
pub(super) fn outside_subscribed_mode<T>(id: u64, work: impl FnOnce() -> T) -> Option<T> {
    let connection = client_info(id).filter(|info| info.subscribed).and_then(|_| Connection::find(id))?;
    connection.mark(false);
    let outcome = work();
    connection.mark(true);
    Some(outcome)
}

/// Whether the connection has yet to log in. False for a client without a socket.
#[inline]
pub fn must_log_in(id: u64) -> bool {
    // SAFETY: a client that was just looked up.
    exported::client(id).is_some_and(|client| unsafe { server!(authRequired)(client) } != 0)
}

/// Puts back into subscribed mode the connections whose command the server has rejected, as it does
/// beside a slow script. One whose command a pause has put off is not idle.
pub fn restore_subscribed_modes() {
    let lifted = CONNECTIONS.get().lifted.borrow().clone();
    for connection in lifted.iter().filter(|connection| socket_if_idle(connection.id).is_some()) {
        connection.set_subscribed_mode(true);
    }
}

impl Ctx<'_> {
    /// Replies with whole frames, from a command that only connections can run.
    pub fn reply_frames(self, frames: &[u8]) {
        if let Some(client) = exported::client(self.client_id()) {
            // SAFETY: the client whose command is running, and a buffer that the server copies.
            unsafe { server!(addReplyProto)(client, frames.as_ptr().cast(), frames.len()) }
        }
    }

    /// Has the server run the arguments of this very command as those of `CLIENT`, and reply.
    pub fn run_as_client_tracking(self, args: &[Arg]) {
        assert!(args.len() > 2 && args[1].bytes().eq_ignore_ascii_case(b"tracking"));
        // Valkey has a function for each subcommand.
        let run = exported().clientTrackingCommand.unwrap_or_else(|| server!(clientCommand));
        if let Some(client) = exported::client(self.client_id()) {
            // SAFETY: the client whose command is running, with the arguments that the function expects.
            unsafe { run(client) }
        }
    }

    pub fn begin_set(self, len: usize) {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_ReplyWithSet)(self.raw(), len as std::ffi::c_long) };
    }
}

/// What a message frame starts with, in the protocol's own spelling, or the pattern that matched.
#[derive(Clone, Copy)]
pub enum Heading<'a> {
    Kind(Arg<'a>),
    Pattern(Arg<'a>),
}

impl Connection {
    pub fn find(id: u64) -> Option<Rc<Self>> {
        let raw = Cell::new(Some(exported::client(id)?));
        let mut by_id = CONNECTIONS.get().by_id.borrow_mut();
        Some(by_id.entry(id).or_insert_with(|| Rc::new(Self { id, raw, lifted: Cell::new(false) })).clone())
    }

    /// The client, if it is still there and no I/O thread can have it.
    #[inline(always)]
    fn writable(&self) -> Option<RawClient> {
        // SAFETY: a live client, of which the server reads the flags alone.
        let is_kept =
            |client| exported().isClientMustHandledByMainThread.is_none_or(|ask| unsafe { ask(client) } != 0);
        self.raw.get().filter(|&client| is_kept(client) || self.lifted.get())
    }

    /// Has the server treat it as a subscriber or no longer: for the commands that it takes in
    /// RESP2, for `timeout`, and for its buffer limit. To enter, it must be running a command.
    pub fn set_subscribed_mode(&self, subscribed: bool) {
        if self.lifted.replace(false) {
            CONNECTIONS.get().lifted.borrow_mut().retain(|other| other.id != self.id);
        }
        self.mark(subscribed);
    }

    /// Leaves subscribed mode for the command in the filter, which the server would refuse in it.
    pub fn lift_subscribed_mode(self: &Rc<Self>) {
        if !self.lifted.replace(true) {
            self.mark(false);
            CONNECTIONS.get().lifted.borrow_mut().push(self.clone());
        }
    }

    fn mark(&self, subscribed: bool) {
        let Some(client) = self.raw.get().filter(|_| has_subscribed_mode()) else { return };
        // SAFETY: a live client that the main thread has. Valkey makes a client's tables of channels
        // on demand, and reads those of any client in subscribed mode when an ACL changes.
        unsafe {
            if subscribed {
                exported().initClientPubSubData.inspect(|prepare| prepare(client));
                server!(markClientAsPubSub)(client)
            } else {
                server!(unmarkClientAsPubSub)(client)
            }
        }
    }

    pub fn unsent_bytes(&self) -> u64 {
        // SAFETY: a client that the main thread has.
        self.writable()
            .map_or(0, |client| unsafe { server!(getClientOutputBufferMemoryUsage)(client) } as u64)
    }

    /// Appends whole frames to its replies. It must be in subscribed mode.
    pub fn write(&self, frames: &[u8]) {
        if let Some(client) = self.writable() {
            // SAFETY: a client that the main thread has, and a buffer that the server copies.
            unsafe { server!(addReplyProto)(client, frames.as_ptr().cast(), frames.len()) }
        }
    }

    /// Appends a whole message, if it takes replies at present: one that has turned them off still gets messages.
    #[inline(always)]
    pub fn try_write(&self, frame: &[u8]) -> bool {
        let server = exported();
        let (Some(client), Some(prepare), Some(add), Some(account)) = (
            self.writable(),
            server.prepareClientToWrite,
            server.addReplyProto,
            server.updateClientMemUsageAndBucket,
        ) else {
            return false;
        };
        // SAFETY: a client that the main thread has, and a buffer that the server copies.
        unsafe {
            if must_wait() || prepare(client) != super::entry::OK {
                return false;
            }
            add(client, frame.as_ptr().cast(), frame.len());
            account(client);
        }
        true
    }

    /// Sends a message in the connection's protocol. One to the publisher itself follows its reply.
    #[inline(always)]
    pub fn deliver(self: &Rc<Self>, heading: Heading, channel: Arg, message: Arg) {
        if must_wait() {
            return self.deliver_later(heading, channel, message);
        }
        let Some(client) = self.writable() else { return };
        // SAFETY: a client that the main thread has, and live strings.
        unsafe {
            match heading {
                Heading::Kind(kind) => {
                    server!(addReplyPubsubMessage)(client, channel.raw(), message.raw(), kind.raw())
                }
                Heading::Pattern(pattern) => {
                    server!(addReplyPubsubPatMessage)(client, pattern.raw(), channel.raw(), message.raw())
                }
            }
            server!(updateClientMemUsageAndBucket)(client);
        }
    }

    #[cold]
    fn deliver_later(self: &Rc<Self>, heading: Heading, channel: Arg, message: Arg) {
        let (Heading::Kind(first) | Heading::Pattern(first)) = heading;
        let is_pattern = matches!(heading, Heading::Pattern(_));
        let (this, [first, channel, message]) = (self.clone(), [first, channel, message].map(Arg::hold));
        put_off(move || {
            let heading = if is_pattern { Heading::Pattern(first.arg()) } else { Heading::Kind(first.arg()) };
            this.deliver(heading, channel.arg(), message.arg());
        });
    }

    /// Sends an invalidation to it, or to where it redirects them. `keys` is an array or a null, in
    /// the protocol. The server's own tracking must be on for it.
    pub fn invalidate(self: &Rc<Self>, keys: &[u8]) {
        if must_wait() {
            let (this, keys) = (self.clone(), keys.to_vec());
            return put_off(move || this.invalidate(&keys));
        }
        let Some(client) = self.writable() else { return };
        // The server drops what is redirected to a RESP2 client that is not in subscribed mode.
        let lifted = CONNECTIONS.get().lifted.borrow();
        lifted.iter().for_each(|target| target.mark(true));
        // SAFETY: a client that the main thread has, and a buffer that the server only copies.
        unsafe { server!(sendTrackingMessage)(client, keys.as_ptr().cast(), keys.len(), 1) };
        lifted.iter().for_each(|target| target.mark(false));
    }
}
