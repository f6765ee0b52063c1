//! `NS.LOADTEST STATUS`, for one node and summed over a cluster.

use serde::{Deserialize, Serialize};

use super::{COUNTERS, watermark};
use crate::cluster::{self, ShardWork};
use crate::error::Result;
use crate::host::Value;
use crate::usage::Account;
use crate::{settings, spaces, tenants};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub paused: bool,
    pub at_watermark: bool,
    pub used_percent: f64,
    keys: u64,
    memory: u64,
    writes: u64,
    refused: u64,
    copies: u64,
    dropped: u64,
}

impl Status {
    pub fn here() -> Self {
        let counters = COUNTERS.get();
        let sum = |figure: fn(&Account) -> u64| {
            spaces::shadow_roots().iter().map(|root| figure(&root.account)).sum()
        };
        Self {
            paused: tenants::shadow_is_paused(),
            at_watermark: watermark::is_above(),
            used_percent: (watermark::used() * 1000.0).round() / 10.0,
            keys: sum(Account::keys),
            memory: sum(Account::memory),
            writes: counters.writes.get(),
            refused: counters.refused.get(),
            copies: counters.copies.get(),
            dropped: sum(|account| account.dropped.get()),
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
        let settings = settings::get();
        [
            ("watermark", settings.shadow_watermark.get() as u64),
            ("ttl", settings.shadow_ttl.get() as u64),
            ("keys", self.keys),
            ("memory", self.memory),
            ("maxmemory", settings.shadow_maxmemory.get() as u64),
            ("writes", self.writes),
            ("refused", self.refused),
            ("copies", self.copies),
            ("dropped", self.dropped),
        ]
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
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct AskStatus;

impl ShardWork for AskStatus {
    const NAME: &'static str = "status";
    type Output = Status;

    async fn run(self) -> Result<Status> {
        spaces::listen();
        for root in spaces::shadow_roots() {
            spaces::measured(root).await;
        }
        Ok(Status::here())
    }
}

/// Fails if a shard is silent: its memory may be the one that is full.
pub async fn report() -> Result<Value> {
    let status = cluster::on_every_shard(AskStatus).await?.into_iter().fold(Status::default(), Status::plus);
    let mut fields =
        vec![("state", status.state().into()), ("used_percent", Value::Double(status.used_percent))];
    fields.extend(status.figures().map(|(name, figure)| (name, figure.into())));
    Ok(Value::Map(fields))
}
