//! Changing the registry: to the disk first, then to memory, then to the other nodes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::merge::{Update, merge};
use super::record::Record;
use super::{acl, gossip, registry, replication, store};
use crate::cluster::{self, ShardWork};
use crate::error::{Result, error};
use crate::host::{Global, Value};
use crate::tasks::{self, Turn};

static TURN: Global<Turn> = Global::new();

/// A change that is safe on this node.
pub struct Committed {
    /// Shards that have not confirmed it. They get it when they are back.
    missing: Vec<String>,
}

impl Committed {
    /// `OK`, if every shard has it.
    pub fn ok(self) -> Result<Value> {
        self.status("OK")
    }

    pub fn status(self, word: &str) -> Result<Value> {
        if self.missing.is_empty() {
            return Ok(Value::Status(word.into()));
        }
        Err(error!("ERR saved, but not in force on shard {} until it is back", self.missing.join(", ")))
    }

    /// A reply that holds a secret cannot be an error, so it names the missing shards in a field.
    pub fn reply_with(self, mut fields: Vec<(&'static str, Value)>) -> Value {
        if !self.missing.is_empty() {
            fields.push((
                "unreachable",
                Value::Array(self.missing.iter().map(|shard| shard.as_str().into()).collect()),
            ));
        }
        Value::Map(fields)
    }
}

/// Makes the change that `change` derives from the registry as it then stands, all or nothing.
pub async fn commit(change: impl FnOnce() -> Result<Vec<Record>>) -> Result<Committed> {
    cluster::require_leader()?;
    let turn = TURN.get().take().await;
    // A pause is how a failover starts, and the replica must not miss what we acknowledge.
    tasks::until_writable().await?;
    cluster::require_leader()?;
    registry::check_layout()?;
    acl::check_available()?;
    let records = change()?;
    if records.is_empty() {
        return Ok(Committed { missing: Vec::new() });
    }
    store::save(records.clone()).await?;
    merge(records.clone());
    drop(turn);
    acl::project_now(records.iter().map(|record| record.id.as_str()));
    spread(records).await
}

/// Changes one live tenant.
pub async fn change(id: &[u8], edit: impl FnOnce(&mut Record) -> Result<()>) -> Result<Committed> {
    commit(|| {
        let old = registry::tenant(id)?;
        let mut record = Record::clone(&old);
        edit(&mut record)?;
        Ok(Vec::from_iter((record != *old).then_some(record)))
    })
    .await
}

/// Makes a change that any node may make, and that must hold even if the disk fails.
pub async fn commit_anywhere(record: Record) -> Result<Committed> {
    registry::check_layout()?;
    let changed = merge(vec![record.clone()]);
    let saved = store::remember(changed).await;
    let committed = spread(vec![record]).await?;
    saved.map_err(|cause| error!("ERR in force until a restart: {}", cause.reason()))?;
    Ok(committed)
}

/// Makes a change at once that nobody waits for. The log has any failure to save it.
pub fn announce(records: Vec<Record>) {
    if records.is_empty() || registry::check_layout().is_err() {
        return;
    }
    let changed = merge(records);
    replication::send(&changed);
    if cluster::in_cluster() {
        gossip::push(None, &changed);
    }
    let saving = store::remember(changed);
    tasks::spawn(async { _ = saving.await });
}

async fn spread(records: Vec<Record>) -> Result<Committed> {
    replication::send(&records);
    if !cluster::in_cluster() {
        return Ok(Committed { missing: Vec::new() });
    }
    gossip::push(None, &records);
    let answers = cluster::ask_every_shard(Spread(Update::of(records))).await;
    Ok(Committed {
        missing: answers.map_or_else(|cause| vec![cause.reason().to_owned()], |answers| answers.missing),
    })
}

#[derive(Serialize, Deserialize)]
pub struct Spread(Update);

impl ShardWork for Spread {
    const NAME: &'static str = "spread";
    /// Short, because the reply may hold a secret, and a cluster that goes down sends every waiting
    /// client an error instead.
    const PATIENCE: Duration = Duration::from_secs(1);
    type Output = ();

    async fn run(self) -> Result<()> {
        self.0.learn().await
    }
}
