//! Removing test data, on every shard.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::cluster::{self, ShardWork};
use crate::error::Result;
use crate::host::{Ctx, Str};
use crate::keyspace::Databases;
use crate::namespace::{Aside, Prefix, run_login};
use crate::spaces::flush::{self, Removed};
use crate::spaces::{self, Space, Walk, foreign, listing};
use crate::{settings, tasks, tenants};

#[derive(Serialize, Deserialize)]
pub enum Scope {
    /// Of one run or of all test traffic, and of one tenant or of all.
    Live { run: Option<String>, tenant: Option<Vec<u8>> },
    /// Of a run that has ended, with the tenant that it was for.
    Leftovers(String, Option<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Purge {
    pub scope: Scope,
    pub dry_run: bool,
}

impl Purge {
    pub fn of(scope: Scope) -> Self {
        Self { scope, dry_run: false }
    }

    pub async fn everywhere(self) -> Result<Removed> {
        Ok(cluster::on_every_shard(self).await?.into_iter().sum())
    }
}

impl ShardWork for Purge {
    const NAME: &'static str = "purge";
    type Output = Removed;

    async fn run(self) -> Result<Removed> {
        tenants::check_layout()?;
        spaces::listen();
        let layout = settings::layout();
        let spaces: Vec<Rc<Space>> = match self.scope {
            Scope::Leftovers(name, tenant) => {
                let production = tenant.map(|tenant| layout.tenant(tenant.as_bytes())).transpose()?;
                let prefix = layout.run(&name, production.as_ref());
                let is_over = || tenants::live(run_login(&name).as_bytes()).is_none();
                remove_markers(&prefix, is_over).await?;
                return remove_beside_runs(prefix.bytes(), is_over).await;
            }
            Scope::Live { run: None, tenant: None } => spaces::shadow_roots().to_vec(),
            Scope::Live { run: Some(run), tenant } => {
                vec![spaces::in_run(run.as_bytes(), tenant.as_deref())?]
            }
            Scope::Live { run: None, tenant: Some(tenant) } => {
                let runs = spaces::runs()
                    .into_iter()
                    .filter_map(|run| spaces::in_run(run.run_name()?, Some(&tenant)).ok());
                runs.chain([spaces::get(Some(&tenant), true)?]).collect()
            }
        };
        if self.dry_run {
            return listing::rehearse_flush(&spaces).await;
        }
        // The markers first: one that a later write leaves must stay.
        for space in spaces.iter().filter(|space| space.run.is_some() || space.tenant.is_some()) {
            remove_markers(&space.prefix, || true).await?;
        }
        flush::remove_all(&spaces, "purge").await
    }
}

/// Empties a run at once, and removes its markers in the background. A replica leaves that to its primary.
pub fn clear_run(name: &str) {
    if let Ok(space) = spaces::in_run(name.as_bytes(), None)
        && !crate::host::is_paused()
        && flush::start(&space, Databases::All, "purge").is_ok()
    {
        tasks::spawn(async move { _ = remove_markers(&space.prefix, || true).await });
    }
}

async fn remove_markers(prefix: &Prefix, is_wanted: impl Fn() -> bool) -> Result<Removed> {
    remove_beside_runs(&settings::layout().aside(Aside::Marker, prefix.bytes()), is_wanted).await
}

/// Removes the keys that start so, from among those of all runs, for as long as that `is_wanted`.
async fn remove_beside_runs(start: &[u8], is_wanted: impl Fn() -> bool) -> Result<Removed> {
    let root = &spaces::shadow_roots()[1];
    let pattern = [&start[root.prefix.bytes().len()..], b"*"].concat();
    let (mut walk, mut removed) = (Walk::new("purge", root, Databases::All, &pattern), Removed::default());
    loop {
        let mut keys: Vec<(i32, Str)> = Vec::new();
        let has_more = walk
            .next(|db, key, state| match foreign::is_foreign(db, key.bytes(), state) {
                true => removed.skipped += 1,
                false => keys.push((db, key.hold())),
            })
            .await?;
        tasks::until_writable().await?;
        if !is_wanted() {
            return Ok(removed);
        }
        let unlink = |(db, key): &&(i32, Str)| {
            Ctx::on_database(*db).is_some_and(|ctx| spaces::remove_key(ctx, key.arg()))
        };
        removed.deleted += keys.iter().filter(unlink).count() as u64;
        if !has_more {
            return Ok(removed);
        }
    }
}
