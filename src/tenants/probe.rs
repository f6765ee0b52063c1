//! Whether an id is free: of a record, of an ACL user, and of keys on every shard.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::record::Life;
use super::registry;
use crate::cluster::{self, ShardWork};
use crate::error::{Error, Result, error};
use crate::host::{Global, User};
use crate::keyspace::{Databases, Scan};
use crate::namespace::{Stored, shadow_login};
use crate::{settings, usage};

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
    let findings = cluster::on_every_shard(Probe::Numbers { after: used.get() }).await?;
    let is_free =
        |&number: &u64| !is_taken(number) && findings.iter().all(|found| !found.numbers.contains(&number));
    Ok(numbered((used.get() + 1..).find(is_free).expect("numbers outlast tenants")))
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
    /// Of self-service ids that have keys, a user or a record.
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
            Self::Numbers { after } => {
                Ok(Findings { numbers: numbers_in_use(after).await?, ..Findings::default() })
            }
        }
    }
}

/// Scans for the names that `pattern` matches, in production and in the shadow, until `visit`
/// returns true. It gets a shadow key without the shadow prefix.
async fn search(pattern: &[u8], mut visit: impl FnMut(Stored) -> bool) -> Result<bool> {
    let shadow = settings::layout().shadow();
    let shadow_is_empty = usage::shadow_total_if_counted()
        .and_then(|total| total.exact_counts())
        .is_some_and(|counts| counts.is_empty());
    for in_shadow in [false, true].into_iter().filter(|&in_shadow| !(in_shadow && shadow_is_empty)) {
        let mut scan = Scan::new(
            "check",
            Databases::All,
            &if in_shadow { shadow.pattern(pattern) } else { pattern.to_vec() },
        );
        while let Some(batch) = scan.next().await? {
            if batch
                .names()
                .any(|name| visit(Stored(&name[if in_shadow { shadow.bytes().len() } else { 0 }..])))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

async fn obstacle(id: &str, adopt: bool) -> Result<Option<Error>> {
    let prefix = settings::layout().tenant(id.as_bytes())?;
    // A user that we made for an earlier holder is about to go.
    let has_own_user = User::exists(id.as_bytes()) && !super::acl::is_projected(id.as_bytes());
    Ok(match check_free(id) {
        Err(taken) => Some(taken),
        Ok(()) if adopt => None,
        Ok(()) if has_own_user => Some(error!("ERR an ACL user '{id}' exists already; add ADOPT to replace its passwords and rules")),
        Ok(()) => search(&prefix.pattern(b"*"), |_| true).await?.then(|| {
            error!("ERR keys under {} exist already; add ADOPT to give them to this tenant, or choose another id", crate::error::quoted(prefix.bytes()))
        }),
    })
}

async fn numbers_in_use(after: u64) -> Result<BTreeSet<u64>> {
    let layout = settings::layout();
    let mut numbers: BTreeSet<u64> =
        (after.saturating_add(1)..).take_while(|&number| is_taken(number)).collect();
    search(&layout.pattern_for_names(NUMBERED), |key| {
        let digits = layout.name_in(key).and_then(|name| str::from_utf8(name).ok()?.strip_prefix(NUMBERED));
        numbers.extend(digits.and_then(|digits| digits.parse::<u64>().ok()).filter(|&number| number > after));
        false
    })
    .await?;
    Ok(numbers)
}
