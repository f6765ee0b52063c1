//! The figures of all test traffic or of one run, for one node and summed over a cluster.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::admission::{COUNTERS, is_paused};
use super::watermark;
use crate::cluster::{self, ShardWork};
use crate::error::Result;
use crate::host::{Ctx, Value};
use crate::spaces::{self, ShadowCounters, Space};
use crate::usage::{Account, cpu};
use crate::{settings, tenants};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub paused: bool,
    pub at_watermark: bool,
    pub used_percent: f64,
    ttl: u64,
    maxmemory: u64,
    keys: u64,
    memory: u64,
    writes: u64,
    refused: u64,
    copies: u64,
    dropped: u64,
    /// From here on, for a run alone.
    commands: u64,
    cpu_usec: u64,
    peak_memory: u64,
    evictions: u64,
}

impl Status {
    /// Of all test traffic.
    pub fn here() -> Self {
        let settings = settings::get();
        Self {
            paused: tenants::shadow_is_paused(),
            at_watermark: watermark::is_above(),
            used_percent: (watermark::used() * 1000.0).round() / 10.0,
            ttl: settings.shadow_ttl.get() as u64,
            maxmemory: settings.shadow_maxmemory.get() as u64,
            ..Self::counted(spaces::shadow_roots(), COUNTERS.get())
        }
    }

    /// Takes a run's own namespace. The server's evictions are left out, since they take an `INFO`.
    pub fn of_run(space: &Rc<Space>) -> Self {
        let Some(run) = &space.run else { return Self::default() };
        let (all, inner) = (Self::here(), spaces::all_of_run(run.name.as_bytes()));
        note_peak(space);
        cpu::settle();
        Self {
            paused: is_paused(space),
            at_watermark: all.at_watermark,
            used_percent: all.used_percent,
            ttl: space.cap(),
            maxmemory: run.terms.maxmemory.unwrap_or(all.maxmemory),
            commands: space.account.commands.get(),
            cpu_usec: inner.iter().map(|space| space.cpu.used_usec()).sum(),
            peak_memory: run.peak_memory.get(),
            ..Self::counted(std::slice::from_ref(space), &run.counters)
        }
    }

    fn counted(spaces: &[Rc<Space>], counters: &ShadowCounters) -> Self {
        let sum = |figure: fn(&Account) -> u64| spaces.iter().map(|space| figure(&space.account)).sum();
        Self {
            keys: sum(Account::keys),
            memory: sum(Account::memory),
            dropped: sum(|account| account.dropped.get()),
            writes: counters.writes.get(),
            refused: counters.refused.get(),
            copies: counters.copies.get(),
            ..Self::default()
        }
    }

    pub fn state(&self) -> &'static str {
        match (self.paused, self.at_watermark) {
            (true, _) => "paused",
            (false, true) => "watermark",
            (false, false) => "running",
        }
    }

    pub fn figures(&self) -> [(&'static str, u64); 9] {
        [
            ("watermark", settings::get().shadow_watermark.get() as u64),
            ("ttl", self.ttl),
            ("keys", self.keys),
            ("memory", self.memory),
            ("maxmemory", self.maxmemory),
            ("writes", self.writes),
            ("refused", self.refused),
            ("copies", self.copies),
            ("dropped", self.dropped),
        ]
    }

    pub fn run_figures(&self) -> [(&'static str, u64); 3] {
        [("commands", self.commands), ("cpu_usec", self.cpu_usec), ("peak_memory", self.peak_memory)]
    }

    pub fn report(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let harm = [("refused", self.refused), ("dropped", self.dropped), ("evictions", self.evictions)];
        self.run_figures().into_iter().chain(harm)
    }

    /// Sums, and the state and the level of the worst.
    fn plus(self, other: Self) -> Self {
        Self {
            paused: self.paused || other.paused,
            at_watermark: self.at_watermark || other.at_watermark,
            used_percent: self.used_percent.max(other.used_percent),
            keys: self.keys + other.keys,
            memory: self.memory + other.memory,
            writes: self.writes + other.writes,
            refused: self.refused + other.refused,
            copies: self.copies + other.copies,
            dropped: self.dropped + other.dropped,
            commands: self.commands + other.commands,
            cpu_usec: self.cpu_usec + other.cpu_usec,
            peak_memory: self.peak_memory + other.peak_memory,
            evictions: self.evictions + other.evictions,
            ..other
        }
    }
}

pub fn note_peak(space: &Rc<Space>) {
    let (account, Some(run)) = (&space.account, &space.run) else { return };
    account.measure_written(false);
    run.peak_memory.update(|peak| peak.max(account.memory()).max(account.held()));
}

/// For this run, or for all test traffic.
#[derive(Serialize, Deserialize)]
pub struct AskStatus(Option<String>);

impl ShardWork for AskStatus {
    const NAME: &'static str = "status";
    type Output = Status;

    async fn run(self) -> Result<Status> {
        spaces::listen();
        let Some(name) = self.0 else {
            for root in spaces::shadow_roots() {
                spaces::measured(root).await;
            }
            return Ok(Status::here());
        };
        let space = spaces::in_run(name.as_bytes(), None)?;
        spaces::measured(&space).await;
        let [evicted] = Ctx::background().info_numbers(c"stats", [c"evicted_keys"]);
        let before = space.run.as_ref().map_or(0, |run| run.evictions_before);
        Ok(Status { evictions: evicted.saturating_sub(before), ..Status::of_run(&space) })
    }
}

/// Fails if a shard is silent: its memory may be the one that is full.
pub async fn everywhere(run: Option<String>) -> Result<Status> {
    Ok(cluster::on_every_shard(AskStatus(run)).await?.into_iter().fold(Status::default(), Status::plus))
}

pub async fn reply(run: Option<String>) -> Result<Value> {
    let is_run = run.is_some();
    let status = everywhere(run).await?;
    let mut fields =
        vec![("state", status.state().into()), ("used_percent", Value::Double(status.used_percent))];
    let more = status.run_figures().into_iter().chain([("evictions", status.evictions)]).filter(|_| is_run);
    fields.extend(status.figures().into_iter().chain(more).map(|(name, figure)| (name, figure.into())));
    Ok(Value::Map(fields))
}
