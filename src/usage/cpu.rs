//! Charges the main thread's time to the namespaces that cause it.
//!
//! The wall clock is read only when the server turns from one namespace to another. About once a
//! millisecond, those times are settled against the thread's own CPU clock. That takes out the time
//! in which the thread had no processor, and adds the work on sockets, which passes no filter.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::meter::Share;
pub use super::meter::{Meter, Recent};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Event, Global, State, clock};

pub const OVER_CPU: Error = Error::fixed(
    "ERR rate limit exceeded for this tenant: its CPU share is used up; slow down, or have MAXCPU raised",
);

/// In nanoseconds, as are all times here.
const SETTLE_AFTER: u64 = 1_000_000;
/// A stretch longer than this may include a sleep, or a wait for a processor. Its neighbours in the
/// same settlement must not pay for that.
const MAY_HAVE_WAITED: u64 = 200_000;
/// The most that reading a small request and writing its reply is taken to cost.
const MOST_FOR_A_TURN: u64 = 30_000;
/// Reading a large request is taken to cost at most this many times as much as running it.
const MOST_FOR_LARGE: u64 = 10;
/// A second. More are a flood.
const FREE_REFUSALS: u64 = 1000;
/// Work that is not a connection's.
const NO_CLIENT: u64 = u64::MAX;

impl Meter {
    /// Fails if the namespace has had more than `percent` of the main thread. 0 is no limit.
    #[inline(always)]
    pub fn check(&self, percent: u64) -> Result<()> {
        if percent == 0 || self.has_budget(percent) { Ok(()) } else { Err(OVER_CPU) }
    }

    #[inline(never)]
    fn has_budget(&self, percent: u64) -> bool {
        let (mut budget, now) = (self.budget.get(), clock::roughly_elapsed());
        if budget.at != now || budget.percent != percent {
            // One pipeline can keep the server from turning to anyone else.
            STOPWATCH.get().lap();
            budget = budget.updated(percent, now, self.used());
            self.budget.set(budget);
        }
        if budget.left <= 0 {
            let mut refusals = self.refusals.get();
            refusals.set_rate(FREE_REFUSALS);
            STOPWATCH.get().is_flooding.set(!refusals.take(|| now as i64 / 1000));
            self.refusals.set(refusals);
        }
        budget.left > 0
    }

    pub fn recent(&self) -> Recent {
        self.recent_at(clock::elapsed())
    }
}

struct Stopwatch {
    /// The client and the meter's address, 0 for an ordinary user's, as of the last command.
    last: Cell<(u64, usize)>,
    /// Whose time is running, and since when.
    running: RefCell<Option<Rc<Meter>>>,
    since: Cell<u64>,
    /// Takes the time of ordinary users, which counts in the sharing.
    ordinary: Rc<Meter>,
    /// The meters with time to settle.
    listed: RefCell<Vec<Rc<Meter>>>,
    /// The two clocks at the last settlement.
    settled_at: Cell<(u64, u64)>,
    /// The time since then that was spent outside the sleep and the writing of replies before it.
    awake: Cell<u64>,
    woke_at: Cell<u64>,
    has_ticked: Cell<bool>,
    had_child: Cell<bool>,
    is_flooding: Cell<bool>,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self {
            last: Cell::new((NO_CLIENT, usize::MAX)),
            running: RefCell::default(),
            since: Cell::default(),
            ordinary: Rc::default(),
            listed: RefCell::default(),
            settled_at: Cell::new((clock::elapsed(), clock::thread_cpu())),
            awake: Cell::default(),
            woke_at: Cell::new(clock::elapsed()),
            has_ticked: Cell::default(),
            had_child: Cell::default(),
            is_flooding: Cell::default(),
        }
    }
}

static STOPWATCH: Global<Stopwatch> = Global::new();

/// A client's command has come: the time from now on is this namespace's, or an ordinary user's.
#[inline(always)]
pub fn charge(client: u64, meter: Option<&Rc<Meter>>) {
    let stopwatch = STOPWATCH.get();
    let caller = (client, meter.map_or(0, |meter| Rc::as_ptr(meter).addr()));
    if stopwatch.last.get() != caller {
        stopwatch.turn_to(caller, meter);
    }
    if let Some(meter) = meter {
        meter.open_commands.update(|commands| commands + 1);
    }
}

/// A key has expired. The server's search for such keys follows the last command of a round, whose
/// sender would otherwise pay for it.
#[inline]
pub fn charge_expiry(meter: Option<&Rc<Meter>>) {
    let stopwatch = STOPWATCH.get();
    if !host::script_is_running() {
        stopwatch.switch(Some(meter.unwrap_or(&stopwatch.ordinary)));
    }
}

/// Does background work at a namespace's cost.
pub fn on_behalf<T>(meter: &Rc<Meter>, work: impl FnOnce() -> T) -> T {
    let stopwatch = STOPWATCH.get();
    let before = stopwatch.running.borrow().clone();
    stopwatch.switch(Some(meter));
    let result = work();
    stopwatch.switch(before.as_ref());
    result
}

/// The same for each slice of a task.
pub async fn metered<T>(meter: Rc<Meter>, task: impl Future<Output = T>) -> T {
    let mut task = std::pin::pin!(task);
    std::future::poll_fn(|context| on_behalf(&meter, || task.as_mut().poll(context))).await
}

/// Whether the last refusal for `MAXCPU` was one of a flood.
pub fn take_flooding() -> bool {
    STOPWATCH.get().is_flooding.take()
}

/// To be called after all else that the module does at an event.
pub fn on_server_event(event: &Event) {
    let stopwatch = STOPWATCH.get();
    match event {
        Event::BeforeSleep => {
            stopwatch.lap();
            stopwatch.count_as_awake();
            stopwatch.stop();
        }
        Event::AfterSleep => stopwatch.wake(),
        Event::Tick => {
            // The server's own chores have just run in the last caller's time. The long one is a fork.
            let has_child = Ctx::background().state().contains(State::HAS_CHILD);
            if has_child && !stopwatch.had_child.get() {
                stopwatch.since.set(clock::elapsed());
            }
            stopwatch.had_child.set(has_child);
            stopwatch.has_ticked.set(true);
        }
        _ => {}
    }
}

/// Brings every meter up to date, for a report.
pub fn settle() {
    let stopwatch = STOPWATCH.get();
    stopwatch.lap();
    stopwatch.count_as_awake();
    stopwatch.settle(clock::elapsed(), clock::thread_cpu());
    stopwatch.running.borrow().iter().for_each(|meter| stopwatch.list(meter));
}

impl Stopwatch {
    #[inline(never)]
    fn turn_to(&self, caller: (u64, usize), meter: Option<&Rc<Meter>>) {
        // Others are told that the server is busy, and the script runs on.
        if host::script_is_slow() {
            return;
        }
        let (meter, is_new_client) = (meter.unwrap_or(&self.ordinary), self.last.get().0 != caller.0);
        self.switch(Some(meter));
        self.last.set(caller);
        meter.open.update(|share| Share { turns: share.turns + u64::from(is_new_client), ..share });
    }

    #[inline]
    fn switch(&self, meter: Option<&Rc<Meter>>) {
        if self.running.borrow().as_ref().map(Rc::as_ptr) != meter.map(Rc::as_ptr) {
            self.lap();
            self.running.replace(meter.inspect(|meter| self.list(meter)).cloned());
            self.last.update(|(client, _)| (if meter.is_some() { client } else { NO_CLIENT }, usize::MAX));
        }
    }

    fn list(&self, meter: &Rc<Meter>) {
        if !meter.is_listed.replace(true) {
            self.listed.borrow_mut().push(meter.clone());
        }
    }

    fn lap(&self) {
        let now = clock::elapsed();
        if let Some(meter) = &*self.running.borrow() {
            let mut time = now - self.since.get();
            if time > MAY_HAVE_WAITED {
                let (_, cpu_then) = self.settled_at.get();
                time = time.min(clock::thread_cpu().saturating_sub(cpu_then + self.total().time));
            }
            meter.open.update(|share| Share { time: share.time + time, ..share });
        }
        self.since.set(now);
    }

    fn stop(&self) {
        self.running.take();
        self.last.set((NO_CLIENT, usize::MAX));
    }

    /// Up to the last lap.
    fn count_as_awake(&self) {
        let now = self.since.get();
        self.awake.update(|awake| awake + now.saturating_sub(self.woke_at.replace(now)));
    }

    fn wake(&self) {
        // Commands also run between the event before the sleep and the sleep itself.
        self.lap();
        self.stop();
        let (now, (then, _)) = (self.since.get(), self.settled_at.get());
        self.woke_at.set(now);
        if now - then >= SETTLE_AFTER {
            self.settle(now, clock::thread_cpu());
        }
    }

    fn total(&self) -> Share {
        self.listed.borrow().iter().map(|meter| meter.open.get()).fold(Share::default(), |sum, share| Share {
            time: sum.time + share.time,
            turns: sum.turns + share.turns,
        })
    }

    fn settle(&self, now: u64, cpu: u64) {
        let (then, cpu_then) = self.settled_at.replace((now, cpu));
        // Another module may ask for `INFO` on a thread of its own, whose clock is not the main thread's.
        let cpu = cpu.min(cpu_then + now.saturating_sub(then));
        let rates =
            Rates::new(cpu.saturating_sub(cpu_then), self.awake.take(), self.total(), self.has_ticked.take());
        for meter in self.listed.borrow_mut().drain(..) {
            meter.is_listed.set(false);
            meter.settle(rates.of(meter.open.get()), now);
        }
    }
}

/// How the thread's CPU time is shared out.
struct Rates {
    for_time: f64,
    for_a_turn: u64,
}

impl Rates {
    /// What no caller's time covers went into sockets: a like amount for each turn, and the rest for
    /// large requests and replies. But time awake may be the server's own, as in its chores.
    fn new(cpu: u64, awake: u64, all: Share, did_chores: bool) -> Self {
        let for_a_turn =
            cpu.saturating_sub(all.time).checked_div(all.turns).unwrap_or(0).min(MOST_FOR_A_TURN);
        let most = all.time * if did_chores { 1 } else { 1 + MOST_FOR_LARGE } + cpu.saturating_sub(awake);
        Self { for_time: most.min(cpu - for_a_turn * all.turns) as f64 / all.time.max(1) as f64, for_a_turn }
    }

    fn of(&self, share: Share) -> u64 {
        (share.time as f64 * self.for_time) as u64 + share.turns * self.for_a_turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockets_are_paid_by_the_turn_and_lost_time_by_nobody() {
        let (heavy, chatty) = (Share { time: 800_000, turns: 1 }, Share { time: 200_000, turns: 99 });
        let shares = |cpu, did_chores| {
            let rates = Rates::new(cpu, cpu, Share { time: 1_000_000, turns: 100 }, did_chores);
            (rates.of(heavy), rates.of(chatty))
        };
        assert_eq!(shares(1_500_000, false), (805_000, 695_000));
        assert_eq!(shares(500_000, false), (400_000, 100_000));
        assert_eq!(shares(25_000_000, true), (830_000, 3_170_000));
    }
}
