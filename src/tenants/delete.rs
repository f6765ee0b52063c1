//! `DELETE`: the tenant is revoked at once, and its record says `Deleting` until every shard has
//! removed its keys. So the work goes on after a restart or a failover.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::commit::commit;
use super::merge::Update;
use super::record::{Life, Record};
use super::registry;
use crate::cluster::{self, ShardWork};
use crate::commands::{Reader, unknown_option};
use crate::error::Result;
use crate::host::{Ctx, Global};
use crate::namespace::shadow_login;
use crate::spaces::{self, flush};
use crate::tasks::{self, Work};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The ids whose deletion this node is driving.
static RUNNING: Global<RefCell<HashSet<String>>> = Global::new();

pub fn delete(ctx: Ctx, mut args: Reader) -> Result<()> {
    let id = args.value("the tenant")?.to_vec();
    let life = match args.option().as_deref() {
        None => Life::Deleting,
        Some("KEEPDATA") => Life::Deleted,
        Some(other) => return Err(unknown_option(other)),
    };
    args.finish()?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let committed = commit(|| {
            let tenant = registry::tenant(&id)?;
            let login = registry::live(shadow_login(Some(&tenant.id)).as_bytes());
            Ok([tenant.revoked(life)]
                .into_iter()
                .chain(login.map(|login| login.revoked(Life::Deleted)))
                .collect())
        })
        .await?;
        tick();
        committed.ok()
    })
}

pub fn tick() {
    for id in registry::being_deleted()
        .into_iter()
        .filter(|id| !is_spared(id) && RUNNING.get().borrow_mut().insert(id.clone()))
    {
        tasks::spawn(async move {
            if finish(&id).await.is_err() {
                tasks::sleep(RETRY_AFTER).await;
            }
            RUNNING.get().borrow_mut().remove(&id);
        });
    }
}

async fn finish(id: &str) -> Result<()> {
    cluster::require_leader()?;
    let Some(record) = registry::find(id.as_bytes()).filter(|record| record.life == Life::Deleting) else {
        return Ok(());
    };
    // A migration can carry a key from a shard that has not been scanned to one that has.
    while cluster::on_every_shard(Wipe(Record::clone(&record))).await?.iter().sum::<u64>() > 0
        && cluster::in_cluster()
    {}
    commit(|| Ok(vec![record.revoked(Life::Deleted)])).await.map(drop)
}

/// Has a shard remove the keys of this tenant.
#[derive(Serialize, Deserialize)]
pub struct Wipe(Record);

impl ShardWork for Wipe {
    const NAME: &'static str = "wipe";
    type Output = u64;

    async fn run(self) -> Result<u64> {
        Update::of(vec![self.0.clone()]).learn().await?;
        tasks::soon(|| !is_spared(&self.0.id)).await;
        // A request that comes late must not hit the next holder of the id.
        if registry::find(self.0.id.as_bytes()).is_none_or(|current| current.life != Life::Deleting) {
            return Ok(0);
        }
        remove_keys(&self.0.id).await
    }
}

/// Those on this node, in production and in the shadow.
pub async fn remove_keys(id: &str) -> Result<u64> {
    let both = [false, true].map(|shadow| spaces::find(id.as_bytes(), shadow));
    Ok(flush::remove_all(&Vec::from_iter(both.into_iter().flatten()), "delete").await?.deleted)
}

/// Keeps the deletion of an id from running on this node, for as long as it lives.
pub struct Spared(String);

static SPARED: Global<RefCell<Vec<String>>> = Global::new();

pub fn spare(id: &str) -> Spared {
    SPARED.get().borrow_mut().push(id.to_owned());
    Spared(id.to_owned())
}

fn is_spared(id: &String) -> bool {
    SPARED.get().borrow().contains(id)
}

impl Drop for Spared {
    fn drop(&mut self) {
        let mut spared = SPARED.get().borrow_mut();
        spared.iter().position(|id| *id == self.0).map(|at| spared.swap_remove(at));
    }
}
