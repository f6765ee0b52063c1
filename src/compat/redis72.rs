//! Redis 7.2 exports no way to put a client in subscribed mode. So the module supplies that mode's
//! `PING` and its buffer limit. Nothing can exempt a subscriber from `timeout` there.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::host::{self, Arg, Connection, Ctx, Global, Handler, Value};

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

pub fn outdate_buffer_limits() {
    LIMITS.get().set(None);
}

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
