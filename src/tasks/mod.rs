//! Work that takes longer than one command may: `async` code, run in slices on the main thread.
//!
//! All tasks share a slice of about a millisecond, and clients that have work get at least as long
//! between two slices. There are no wakers. A task that waits says when it wants to be looked at again.

mod client;
mod jobs;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use client::{Work, reply_when_done};
pub use jobs::{Job, job_count, list_jobs};

use crate::error::{Error, Result};
use crate::host::{self, Ctx, Event, Global, State};

const SLICE: Duration = Duration::from_millis(1);

/// Longer waits are left to the server's cron: a pending timer would block `MODULE UNLOAD`.
const LONGEST_TIMER: Duration = Duration::from_millis(50);

pub type Task<T = ()> = Pin<Box<dyn Future<Output = T>>>;

#[derive(Default)]
struct Executor {
    tasks: RefCell<VecDeque<Task>>,
    /// When the running slice ends; `None` while a task runs in one piece.
    slice_end: Cell<Option<Instant>>,
    /// The soonest that a waiting task wants to be looked at.
    wanted: Cell<Option<Duration>>,
    /// When the earliest timer that we hold fires.
    timer_due: Cell<Option<Instant>>,
    /// What commands have spent on their first slices in this round of the event loop.
    spent_in_commands: Cell<Duration>,
}

static EXECUTOR: Global<Executor> = Global::new();

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    EXECUTOR.get().tasks.borrow_mut().push_back(Box::pin(task));
    run_in(Duration::ZERO);
}

pub fn on_server_event(event: &Event) {
    let executor = EXECUTOR.get();
    match event {
        // For the tasks that wait for longer than a timer would.
        Event::Tick if executor.timer_due.get().is_none() => run_slice(),
        Event::BeforeSleep => executor.spent_in_commands.set(Duration::ZERO),
        _ => {}
    }
}

/// A slice that follows another at once, unless a timer has taken over: two chains of slices would
/// leave clients half their time.
fn run_next_slice() {
    if EXECUTOR.get().timer_due.get().is_none() {
        run_slice();
    }
}

/// Gives each task a turn, until the slice is used up.
pub fn run_slice() {
    let executor = EXECUTOR.get();
    let waiting = executor.tasks.borrow().len();
    let end = Instant::now() + SLICE;
    executor.wanted.set(None);
    for _ in 0..waiting {
        let Some(mut task) = executor.tasks.borrow_mut().pop_front() else { break };
        if host::entry::contained(|| poll(&mut task, Some(end))) == Some(Poll::Pending) {
            executor.tasks.borrow_mut().push_back(task);
        }
        if Instant::now() >= end {
            if !host::take_traffic() {
                // A timer that is set from a timer waits a millisecond at least.
                return host::wake_main_thread(&(run_next_slice as fn()));
            }
            want(SLICE);
            break;
        }
    }
    if let Some(delay) = executor.wanted.take().filter(|&delay| delay <= LONGEST_TIMER) {
        run_in(delay);
    }
}

fn run_in(delay: Duration) {
    let executor = EXECUTOR.get();
    let due = Instant::now() + delay;
    if executor.timer_due.get().is_none_or(|earlier| due < earlier) {
        executor.timer_due.set(Some(due));
        host::after(delay, move || {
            // A timer that an earlier one overtook must not start a second chain of slices.
            if executor.timer_due.get() == Some(due) {
                executor.timer_due.set(None);
                run_slice();
            }
        });
    }
}

fn poll<T>(task: &mut Task<T>, slice_end: Option<Instant>) -> Poll<T> {
    EXECUTOR.get().slice_end.set(slice_end);
    task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn want(delay: Duration) {
    let wanted = &EXECUTOR.get().wanted;
    wanted.set(Some(wanted.get().map_or(delay, |other| other.min(delay))));
}

/// Waits for a condition, looking at it about every `interval`.
pub async fn until(interval: Duration, mut condition: impl FnMut() -> bool) {
    poll_fn(|_| {
        if condition() {
            return Poll::Ready(());
        }
        want(interval);
        Poll::Pending
    })
    .await;
}

/// Waits for a condition that is expected to hold soon.
pub async fn soon(condition: impl FnMut() -> bool) {
    until(SLICE, condition).await;
}

pub async fn sleep(duration: Duration) {
    let end = Instant::now() + duration;
    until(duration, || Instant::now() >= end).await;
}

pub fn slice_is_over() -> bool {
    EXECUTOR.get().slice_end.get().is_some_and(|end| Instant::now() >= end)
}

/// Whether the running task is part of a script or a transaction, and cannot wait.
pub fn in_one_piece() -> bool {
    EXECUTOR.get().slice_end.get().is_none()
}

/// Lets clients run if the slice is used up.
pub async fn breathe() {
    let mut must_yield = slice_is_over();
    soon(|| !std::mem::take(&mut must_yield)).await;
}

/// The same, and then rests for that long, if it is work that nobody waits for.
pub async fn pace(rest: Option<Duration>) {
    match rest {
        Some(rest) if slice_is_over() => sleep(rest).await,
        _ => breathe().await,
    }
}

/// Waits out a `CLIENT PAUSE`. Nothing may be awaited between this and the write.
pub async fn until_writable() -> Result<()> {
    // A pause that starts within a transaction lets the transaction finish.
    until(10 * SLICE, || in_one_piece() || !host::is_paused()).await;
    // On a replica that takes writes, a job in slices may be one from its time as the primary.
    let barring = if in_one_piece() { State::READ_ONLY } else { State::REPLICA };
    if Ctx::background().state().intersects(barring) { Err(Error::READ_ONLY) } else { Ok(()) }
}

/// Lets one task at a time through.
#[derive(Default)]
pub struct Turn(Cell<bool>);

pub struct TurnGuard<'a>(&'a Turn);

impl Turn {
    pub async fn take(&self) -> TurnGuard<'_> {
        soon(|| !self.0.replace(true)).await;
        TurnGuard(self)
    }
}

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        self.0.0.set(false);
    }
}
