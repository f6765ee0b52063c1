//! Redis 7.2 lets a module put only an idle client in subscribed mode, at some cost. So the module supplies
//! that mode's `PING` and its buffer limit, and uses the mode itself only to exempt a client from `timeout`.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::error::Result;
use crate::host::{self, Arg, Connection, Ctx, Event, Global, Handler, Value, subscribed_mode};

/// What a subscriber's `PING` is renamed to.
pub const PONG: &str = "ns.call-pong";

pub struct Pong;

impl Handler for Pong {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        ctx.reply(&Value::Array(vec![
            "pong".into(),
            args.get(1).map_or(&[][..], |text| text.bytes()).into(),
        ]));
        Ok(())
    }
}

/// The `pubsub` class of `client-output-buffer-limit`: hard bytes, soft bytes and seconds.
static LIMITS: Global<Cell<Option<[u64; 3]>>> = Global::new();

fn buffer_limits() -> [u64; 3] {
    let read = || {
        let reply = Ctx::background().call(c"CONFIG", &[b"GET", b"client-output-buffer-limit"]).ok()?;
        let setting = reply.get().item(1)?.text();
        let mut numbers = setting.split_once("pubsub ")?.1.split(' ').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    };
    let limits = LIMITS.get().get().or_else(read).unwrap_or([32 << 20, 0, 0]);
    LIMITS.get().set(Some(limits));
    limits
}

/// Since when a subscriber has been above the soft limit.
#[derive(Default)]
pub struct Backlog(Cell<Option<Instant>>);

impl Backlog {
    /// To be asked after each message.
    #[inline(always)]
    pub fn is_too_long(&self, connection: &Connection) -> bool {
        !host::has_subscribed_mode() && self.is_over_a_limit(connection.unsent_bytes())
    }

    fn is_over_a_limit(&self, bytes: u64) -> bool {
        let [hard, soft, seconds] = buffer_limits();
        self.0.set((soft > 0 && bytes >= soft).then(|| self.0.get().unwrap_or_else(Instant::now)));
        (hard > 0 && bytes >= hard)
            || self.0.get().is_some_and(|since| since.elapsed() > Duration::from_secs(seconds))
    }
}

#[derive(Default)]
struct Idlers {
    has_timeout: Cell<Option<bool>>,
    /// Subscribers outside the mode, each with whether it has sent a command since the last tick.
    exposed: RefCell<HashMap<u64, bool>>,
    /// Those in the mode, with their sockets. They must leave it before the server reads their next command.
    exempt: RefCell<HashMap<u64, i32>>,
    sockets: RefCell<Option<(Poll, Events)>>,
}

static IDLERS: Global<Idlers> = Global::new();

/// For a connection that has subscriptions now, or has none any more.
pub fn note_subscriber(client: u64, subscribes: bool) {
    let mut exposed = IDLERS.get().exposed.borrow_mut();
    if subscribes && !host::has_subscribed_mode() {
        exposed.insert(client, true);
    } else {
        exposed.remove(&client);
    }
}

pub fn on_server_event(event: &Event) {
    match *event {
        Event::Tick => exempt_idlers(false),
        Event::AfterSleep => wake_idlers(),
        Event::Disconnected(client) => forget(client),
        Event::Configured(b"client-output-buffer-limit") => LIMITS.get().set(None),
        // The server's next look at its clients comes before our next tick.
        Event::Configured(b"timeout") => {
            IDLERS.get().has_timeout.set(None);
            exempt_idlers(true);
        }
        _ => {}
    }
}

fn exempt_idlers(at_once: bool) {
    let idlers = IDLERS.get();
    if idlers.exposed.borrow().is_empty() {
        return;
    }
    let has_timeout =
        idlers.has_timeout.get().unwrap_or_else(|| Ctx::background().server_setting(b"timeout") != Some(0));
    idlers.has_timeout.set(Some(has_timeout));
    if !has_timeout {
        return;
    }
    let mut exposed = idlers.exposed.take();
    exposed
        .retain(|&client, is_active| !((!std::mem::take(is_active) || at_once) && exempt(client).is_some()));
    idlers.exposed.replace(exposed);
    // With I/O threads, the server has yet to read what woke it for this round.
    wake_idlers();
}

fn exempt(client: u64) -> Option<()> {
    let idlers = IDLERS.get();
    if idlers.sockets.borrow().is_none() {
        idlers.sockets.replace(Some((Poll::new().ok()?, Events::with_capacity(1024))));
    }
    let socket = subscribed_mode::set_while_idle(client, true)?;
    let sockets = idlers.sockets.borrow();
    if idlers.exempt.borrow_mut().insert(client, socket).is_none()
        && sockets
            .as_ref()?
            .0
            .registry()
            .register(&mut SourceFd(&socket), Token(client as usize), Interest::READABLE)
            .is_err()
    {
        idlers.exempt.borrow_mut().remove(&client);
        return subscribed_mode::set_while_idle(client, false).and(None);
    }
    Some(())
}

/// Takes those with input out of the mode. All that the server is about to read has arrived by now.
#[inline]
fn wake_idlers() {
    let idlers = IDLERS.get();
    while !idlers.exempt.borrow().is_empty() {
        let mut woken = Vec::new();
        if let Some((poll, events)) = &mut *idlers.sockets.borrow_mut()
            && poll.poll(events, Some(Duration::ZERO)).is_ok()
        {
            woken.extend(events.iter().map(|event| event.token().0 as u64));
        }
        if woken.is_empty() {
            return;
        }
        for client in
            woken.into_iter().filter(|&client| subscribed_mode::set_while_idle(client, false).is_some())
        {
            forget(client);
        }
    }
}

fn forget(client: u64) {
    let idlers = IDLERS.get();
    if let (Some(socket), Some((poll, _))) =
        (idlers.exempt.borrow_mut().remove(&client), &*idlers.sockets.borrow())
    {
        _ = poll.registry().deregister(&mut SourceFd(&socket));
    }
}
