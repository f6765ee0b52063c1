//! `DELETE`: the tenant is revoked at once, and its record says `Deleting` until every shard has
//! removed its keys. So the work goes on after a restart or a failover.

use std::cell::Cell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::commit::commit;
use super::merge::Update;
use super::record::{Life, Record};
use super::registry;
use crate::cluster::{self, ShardWork};
use crate::commands::{Reader, unknown_option};
use crate::error::Result;
use crate::host::{Ctx, Global};
use crate::keyspace::{Databases, Removal};
use crate::namespace::shadow_login;
use crate::settings;
use crate::tasks::{self, Turn, Work};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Deletions {
    driving: Cell<bool>,
    wiping: Turn,
}

static DELETIONS: Global<Deletions> = Global::new();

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
    let deletions = DELETIONS.get();
    if deletions.driving.get() || registry::being_deleted().is_empty() {
        return;
    }
    deletions.driving.set(true);
    tasks::spawn(async {
        while let Some(id) = registry::being_deleted().pop() {
            if finish(&id).await.is_err() {
                tasks::sleep(RETRY_AFTER).await;
            }
        }
        deletions.driving.set(false);
    });
}

async fn finish(id: &str) -> Result<()> {
    cluster::require_leader()?;
    let Some(record) = registry::find(id.as_bytes()) else { return Ok(()) };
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
        let _turn = DELETIONS.get().wiping.take().await;
        Update::of(vec![self.0.clone()]).learn().await?;
        // A request that comes late must not hit the next holder of the id.
        if registry::find(self.0.id.as_bytes()).is_none_or(|current| current.life != Life::Deleting) {
            return Ok(0);
        }
        let live = settings::layout().tenant(self.0.id.as_bytes())?;
        let mut deleted = 0;
        for (prefix, spare_foreign) in [(&live, false), (&settings::layout().shadow().around(&live), true)] {
            deleted +=
                Removal { kind: "delete", prefix, scope: Databases::All, spare_foreign, dry_run: false }
                    .run()
                    .await?
                    .deleted;
        }
        Ok(deleted)
    }
}
