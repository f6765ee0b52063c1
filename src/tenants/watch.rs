//! Noticing server commands that have no event, by the server's own count of them.
//!
//! The filter would not do: it sees a command that is then queued or rejected, and cannot tell. It only
//! says when to look, for a look at each tick would take more than a hundredth of the main thread.

use std::cell::Cell;
use std::ffi::CStr;

use crate::host::{Global, ServerInfo};

/// Ticks with a look each, after the filter has seen such a command. One that waits longer than that, in
/// a transaction or a pause, is found by the look in every `IDLE_TICKS`.
const EAGER_TICKS: u32 = 30;
const IDLE_TICKS: u32 = 30;

#[derive(Default)]
struct Ticks {
    eager: Cell<u32>,
    until_look: Cell<u32>,
}

static TICKS: Global<Ticks> = Global::new();

/// The filter has seen an operator's command, which may change the ACL, the config file or the functions.
pub fn expect_change() {
    TICKS.get().eager.set(EAGER_TICKS);
}

pub struct Calls(ServerInfo);

impl Calls {
    /// For each tick.
    pub fn count_if_due() -> Option<Self> {
        let Ticks { eager, until_look } = TICKS.get();
        let is_due = eager.get() > 0 || until_look.get() == 0;
        eager.update(|ticks| ticks.saturating_sub(1));
        until_look.update(|ticks| if is_due { IDLE_TICKS } else { ticks - 1 });
        is_due.then(Self::count)
    }

    pub fn count() -> Self {
        Self(ServerInfo::read(c"commandstats"))
    }

    fn successes(&self, command: &CStr) -> u64 {
        let line = String::from_utf8_lossy(self.0.field(command).unwrap_or_default());
        let figure = |name| line.split(',').find_map(|pair| pair.strip_prefix(name)?.parse::<u64>().ok());
        figure("calls=").unwrap_or(0).saturating_sub(figure("failed_calls=").unwrap_or(0))
    }
}

#[derive(Default)]
pub struct Watch(Cell<u64>);

impl Watch {
    /// Whether one of these commands has succeeded since the last look. Each is named as `cmdstat_acl|load`.
    pub fn saw(&self, calls: &Calls, commands: &[&CStr]) -> bool {
        let count = commands.iter().map(|command| calls.successes(command)).sum();
        // Zero is what `CONFIG RESETSTAT` leaves.
        self.0.replace(count) != count && count > 0
    }

    /// The module has run one itself.
    pub fn discount_one(&self) {
        self.0.update(|count| count + 1);
    }
}
