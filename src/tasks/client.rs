//! Commands whose reply comes from a task.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{EXECUTOR, SLICE, Task, poll, run_in};
use crate::error::{Error, Result};
use crate::host::{Ctx, State, Value};

/// Long jobs that start together share one slice. After it, each still gets enough for small work.
const LEAST_SLICE: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Ends when its client goes.
    Reading,
    /// May wait for the disk, for other nodes or for the end of a pause.
    Admin,
}

/// Runs the first slice at once, which is all that small work needs, and blocks the client for
/// the rest. In a transaction or a script, runs it all in one piece.
pub fn reply_when_done(
    ctx: Ctx,
    kind: Work,
    work: impl Future<Output = Result<Value>> + 'static,
) -> Result<()> {
    let mut work: Task<Result<Value>> = Box::pin(work);
    let can_wait = !ctx.state().intersects(State::CANNOT_WAIT);
    let (started, spent) = (Instant::now(), &EXECUTOR.get().spent_in_commands);
    let first_slice = SLICE.saturating_sub(spent.get()).max(LEAST_SLICE);
    let progress = poll(&mut work, can_wait.then(|| started + first_slice));
    if progress.is_pending() {
        spent.update(|spent| spent + started.elapsed());
    }
    match progress {
        Poll::Ready(outcome) => return outcome.map(|value| ctx.reply(&value)),
        Poll::Pending if !can_wait => {
            return Err(Error::fixed(
                "ERR this command has to wait; send it outside transactions and scripts",
            ));
        }
        Poll::Pending => {}
    }
    let client = ctx.park();
    let task = async move {
        let cancelled = || kind == Work::Reading && client.is_gone();
        let outcome =
            poll_fn(|cx| if cancelled() { Poll::Ready(Ok(Value::Nil)) } else { work.as_mut().poll(cx) })
                .await;
        client.answer(move |ctx| ctx.reply_outcome(&outcome));
    };
    EXECUTOR.get().tasks.borrow_mut().push_back(Box::pin(task));
    run_in(SLICE);
    Ok(())
}
