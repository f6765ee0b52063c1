//! Ends a namespace's script at `busy-reply-threshold`. Ordinary users' scripts are left alone.

use std::cell::Cell;

use super::scope::{self, Scope};
use crate::error::{Error, Result, quoted};
use crate::host::{self, Ctx, Event, Global, clock};

const OVERDUE: Error =
    Error::fixed("ERR Script killed: it ran past busy-reply-threshold; split the work into shorter scripts");

/// In nanoseconds; 0 is none.
static THRESHOLD: Global<Cell<u64>> = Global::new();

pub fn load() {
    read_setting();
    host::watch_scripts(end_slow_script);
}

fn read_setting() {
    let milliseconds = Ctx::background().server_setting(b"busy-reply-threshold").unwrap_or(0);
    THRESHOLD.get().set(milliseconds.saturating_mul(1_000_000));
}

pub fn on_server_event(event: &Event) {
    if matches!(event, Event::Configured(b"busy-reply-threshold" | b"lua-time-limit")) {
        read_setting();
    }
}

/// For each call of a script. The server looks at its clock only once in 100,000 Lua instructions,
/// which a loop of slow calls may take minutes to reach.
#[inline(always)]
pub fn check(scope: &Scope) -> Result<()> {
    let threshold = THRESHOLD.get().get();
    if threshold > 0 && clock::roughly_elapsed().saturating_sub(scope.started) > threshold {
        return Err(OVERDUE);
    }
    Ok(())
}

fn end_slow_script() {
    let Some(scope) = scope::running().filter(|scope| !scope.is_killed.replace(true)) else { return };
    let user = quoted(&scope.call.space.user());
    host::log_warning(&if host::kill_script() {
        format!("ending a script of {user}: it ran past busy-reply-threshold")
    } else {
        format!("a script of {user} has run past busy-reply-threshold, and cannot be ended on this server")
    });
}
