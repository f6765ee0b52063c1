//! Noticing server commands that have no event, by the server's own count of them.
//!
//! The filter would not do: it sees a command that is then queued or rejected, and cannot tell.

use std::cell::Cell;
use std::ffi::CStr;

use crate::host::ServerInfo;

pub struct Calls(ServerInfo);

impl Calls {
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
