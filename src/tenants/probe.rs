//! Whether an id is free: of a record, of an ACL user, and of keys on every shard.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::record::Life;
use super::registry;
use crate::cluster::{self, ShardWork};
use crate::error::{Error, Result, error};
use crate::host::{Global, User};
use crate::namespace::shadow_login;
use crate::{settings, spaces, tasks};

/// What self-service ids start with.
const NUMBERED: &str = "t_";

/// Every number up to this one is in the registry.
static NUMBERS_USED: Global<Cell<u64>> = Global::new();

pub fn check_free(id: &str) -> Result<()> {
    match registry::find(id.as_bytes()).map(|old| old.life) {
        Some(Life::Live) => {
            Err(error!("ERR tenant '{id}' exists already; NS.TENANT ROTATE gives it a new secret"))
        }
        Some(Life::Deleting) => Err(error!(
            "ERR the keys of the deleted tenant '{id}' are still being removed; see NS.JOBS, and try again"
        )),
        Some(Life::Deleted) | None => Ok(()),
    }
}

pub async fn check_everywhere(id: &str, adopt: bool) -> Result<()> {
    check_free(id)?;
    let findings = cluster::on_every_shard(Probe::Named { id: id.to_owned(), adopt }).await?;
    findings.into_iter().try_for_each(|found| found.obstacle.map_or(Ok(()), Err))
}

fn numbered(number: u64) -> String {
    format!("{NUMBERED}{number}")
}

fn has_user(id: &str) -> bool {
    User::exists(id.as_bytes()) || User::exists(shadow_login(Some(id)).as_bytes())
}

fn is_taken(number: u64) -> bool {
    registry::find(numbered(number).as_bytes()).is_some() || has_user(&numbered(number))
}

pub async fn next_id() -> Result<String> {
    let used = NUMBERS_USED.get();
    while registry::find(numbered(used.get() + 1).as_bytes()).is_some() {
        used.update(|used| used + 1);
    }
    let mut number = used.get() + 1;
    loop {
        let findings = cluster::on_every_shard(Probe::Numbers { after: number - 1 }).await?;
        let is_free = |number: &u64| findings.iter().all(|found| !found.numbers.contains(number));
        match (number..).find(is_free).filter(|&free| free > number) {
            Some(free) => number = free,
            None if is_taken(number) => number += 1,
            None => return Ok(numbered(number)),
        }
    }
}

/// Asks a shard what stands in the way of a new tenant.
#[derive(Serialize, Deserialize)]
pub enum Probe {
    Named { id: String, adopt: bool },
    Numbers { after: u64 },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    obstacle: Option<Error>,
    /// Of self-service ids that have keys, a user or a record, up to the first that has none at least.
    numbers: BTreeSet<u64>,
}

impl ShardWork for Probe {
    const NAME: &'static str = "probe";
    type Output = Findings;

    async fn run(self) -> Result<Findings> {
        registry::check_layout()?;
        match self {
            Self::Named { id, adopt } => {
                Ok(Findings { obstacle: obstacle(&id, adopt).await?, ..Findings::default() })
            }
            Self::Numbers { after } => Ok(Findings {
                numbers: (after.saturating_add(1)..first_free(after).await?).collect(),
                ..Findings::default()
            }),
        }
    }
}

async fn obstacle(id: &str, adopt: bool) -> Result<Option<Error>> {
    let prefix = settings::layout().tenant(id.as_bytes())?;
    // A user that we made for an earlier holder is about to go.
    let has_own_user = User::exists(id.as_bytes()) && !super::acl::is_projected(id.as_bytes());
    Ok(match check_free(id) {
        Err(taken) => Some(taken),
        Ok(()) if adopt => None,
        Ok(()) if has_own_user => Some(error!("ERR an ACL user '{id}' exists already; add ADOPT to replace its passwords and rules")),
        Ok(()) => spaces::holds_keys(id.as_bytes()).await?.then(|| {
            error!("ERR keys under {} exist already; add ADOPT to give them to this tenant, or choose another id", crate::error::quoted(prefix.bytes()))
        }),
    })
}

/// The first number after this one that is free on this shard.
async fn first_free(after: u64) -> Result<u64> {
    let mut number = after.saturating_add(1);
    while is_taken(number) || spaces::holds_keys(numbered(number).as_bytes()).await? {
        number += 1;
        tasks::breathe().await;
    }
    Ok(number)
}
