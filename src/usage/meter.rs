//! The main thread's time that one namespace has taken, in nanoseconds. `cpu` fills it in.

use std::cell::Cell;

use super::rate::{Bucket, Budget};

const SECOND: u64 = 1_000_000_000;
/// Recent figures cover the present period and the one before.
const PERIOD: u64 = 5 * SECOND;

#[derive(Default)]
pub struct Meter {
    settled: Cell<u64>,
    /// Since the last settlement.
    pub(super) open: Cell<Share>,
    pub(super) open_commands: Cell<u64>,
    pub(super) is_listed: Cell<bool>,
    period: Cell<u64>,
    /// Time and commands, in that period and in the one before.
    recent: Cell<[(u64, u64); 2]>,
    pub(super) budget: Cell<Budget>,
    pub(super) refusals: Cell<Bucket>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    /// By the wall clock, from its commands' arrival in the filter to the next caller's.
    pub(super) time: u64,
    /// How often the server turned to one of its connections.
    pub(super) turns: u64,
}

pub struct Recent {
    pub cpu_percent: f64,
    pub commands_per_second: f64,
}

impl Meter {
    pub fn used_usec(&self) -> u64 {
        self.settled.get() / 1000
    }

    /// With the time that is not settled yet.
    pub(super) fn used(&self) -> u64 {
        self.settled.get() + self.open.get().time
    }

    pub(super) fn settle(&self, time: u64, now: u64) {
        self.settled.update(|settled| settled + time);
        self.open.take();
        let [(earlier, commands), before] = self.periods(now);
        self.recent.set([(earlier + time, commands + self.open_commands.take()), before]);
        self.period.set(now / PERIOD);
    }

    fn periods(&self, now: u64) -> [(u64, u64); 2] {
        match now / PERIOD - self.period.get() {
            0 => self.recent.get(),
            1 => [(0, 0), self.recent.get()[0]],
            _ => Default::default(),
        }
    }

    /// Over the last five to ten seconds.
    pub(super) fn recent_at(&self, now: u64) -> Recent {
        let ([present, before], span) = (self.periods(now), (PERIOD + now % PERIOD) as f64);
        Recent {
            cpu_percent: (present.0 + before.0) as f64 * 100.0 / span,
            commands_per_second: (present.1 + before.1) as f64 * SECOND as f64 / span,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_figures_forget() {
        let meter = Meter::default();
        for second in 100..112 {
            meter.open_commands.set(30);
            meter.settle(250 * 1_000_000, second * SECOND);
        }
        let recent = meter.recent_at(112 * SECOND);
        assert_eq!((recent.cpu_percent, recent.commands_per_second), (25.0, 30.0));
        assert_eq!(meter.recent_at(120 * SECOND).cpu_percent, 0.0);
        assert_eq!(meter.used_usec(), 3_000_000);
    }
}
