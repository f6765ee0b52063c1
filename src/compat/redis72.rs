//! Redis 7.2 lets a module put only an idle client in subscribed mode, at some cost. So the module supplies
//! that mode's `PING` and its buffer limit, and uses the mode itself only to exempt a client from `timeout`.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::error::Result;
use crate::host::{self, Arg, Connection, Ctx, Event, Global, Handler, Value, subscribed_mode};

/// What a subscriber's `PING` is renamed to.
pub const PONG: &CStr = c"ns.call-pong";

pub struct Pong;

impl Handler for Pong {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        subscribed_mode::leave_now();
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
    exempt: RefCell<HashSet<u64>>,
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

/// For each command of a connection that has subscribed, before the filter changes it.
#[inline]
pub fn note_command(client: u64) {
    if !host::has_subscribed_mode()
        && !host::is_yielding()
        && IDLERS.get().exempt.borrow_mut().remove(&client)
    {
        subscribed_mode::leave_in_filter(client, PONG);
    }
}

pub fn on_server_event(event: &Event) {
    match *event {
        Event::Tick => exempt_idlers(false),
        Event::Disconnected(client) => _ = IDLERS.get().exempt.borrow_mut().remove(&client),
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
    if has_timeout {
        let mut exposed = idlers.exposed.take();
        exposed.retain(|&client, is_active| {
            let entered =
                (!std::mem::take(is_active) || at_once) && subscribed_mode::enter_while_idle(client);
            idlers.exempt.borrow_mut().extend(entered.then_some(client));
            !entered
        });
        idlers.exposed.replace(exposed);
    }
}
