//! `KEYS`, `DBSIZE`, `RANDOMKEY` and the keyspace section of `INFO`, for one namespace.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::changes::Changes;
use super::flush::{self, Removed};
use super::foreign::is_foreign;
use super::ledger::{self, LEDGER};
use super::space::Space;
use super::walk::{self, Walk, steadily};
use super::{census, life, table};
use crate::error::Result;
use crate::host::{self, Value};
use crate::keyspace::{Coverage, Databases, Drain};
use crate::namespace::matches;
use crate::{cluster, settings, tasks};

/// `INFO` looks at this many keys of a database at most, and for about this long at other namespaces' keys.
const INFO_SAMPLE: u64 = 4096;
const INFO_EFFORT: Duration = Duration::from_micros(500);

/// As they are when the walk ends.
pub async fn keys(space: &Rc<Space>, db: i32, pattern: &[u8]) -> Result<Value> {
    steadily(async || {
        loop {
            let (mut walk, mut names) = (Walk::new("keys", space, Databases::One(db), pattern), Vec::new());
            let changes = Changes::follow(space, db);
            while walk.next(|_, key, _| names.push(space.logical(key.bytes()).to_vec())).await? {}
            let Some(changed) = changes.end() else { continue };
            if changed.len() > 0 {
                names.retain(|name| !changed.contains(name));
            }
            let (mut changed, mut buffer) = (Drain::from(changed), Vec::new());
            let mut add_if_there = |name: &[u8]| {
                if matches(pattern, name) && walk::check(db, space.stored(name, &mut buffer).arg()).is_some()
                {
                    names.push(name.to_vec());
                }
            };
            while changed.take_some(&mut add_if_there) {}
            return Ok(Value::Array(names.into_iter().map(Value::Bulk).collect()));
        }
    })
    .await
}

/// Whether the index's counts are known to be right. The keys that a flush of a namespace within it, or
/// around it, has doomed are still named, and so are those that a migration is bringing.
fn is_exact(space: &Space) -> bool {
    space.upkeep.checked.get() == Some(LEDGER.get().doubts.get())
        && !cluster::is_importing()
        && !(space.shadow && flush::is_pending())
}

pub async fn count(space: &Rc<Space>, db: i32) -> Result<u64> {
    ledger::check_size(db);
    census::filled(space).await?;
    if is_exact(space) {
        return Ok(space.account.index().count(db));
    }
    steadily(async || {
        let (mut walk, mut counts) =
            (Walk::new("count", space, Databases::All, b"*").frugally(), BTreeMap::new());
        let before = (LEDGER.get().doubts.get(), space.account.changes.get());
        while walk.next(|db, _, _| *counts.entry(db).or_insert(0) += 1).await? {}
        let mut index = space.account.index_mut();
        // Where it has names, the walk has struck out those of missing keys; but not on a cluster's replica.
        let is_known = match index.coverage() {
            Coverage::Whole => !cluster::in_cluster() || index.keys() == counts.values().sum::<u64>(),
            _ => before.1 == space.account.changes.get(),
        };
        if is_known {
            for db in index.databases().into_iter().chain(counts.keys().copied()) {
                index.set_count(db, counts.get(&db).copied().unwrap_or(0));
            }
            space.upkeep.checked.set(Some(before.0));
        }
        Ok(counts.get(&db).copied().unwrap_or(0))
    })
    .await
}

pub async fn random_key(space: &Space, db: i32) -> Result<Value> {
    ledger::check_size(db);
    census::filled(space).await?;
    let is_whole = space.account.index().coverage_of(db) == Coverage::Whole && walk::sees_all_keys();
    let somewhere = fastrand::u64(..1 << 32) << 1 | u64::from(is_whole);
    // Of a place in the index, only the bits that choose a bucket count: a page then starts at its first name.
    let buckets = (space.account.index().count(db) / 16).max(1).next_power_of_two();
    for mut cursor in [if is_whole { somewhere % (2 * buckets) } else { somewhere }, 0] {
        loop {
            let mut keys = Vec::new();
            (cursor, _) = walk::page(space, db, cursor, b"*", &mut keys)?;
            fastrand::shuffle(&mut keys);
            let exists = |key: &&host::Str| !walk::sees_all_keys() || walk::check(db, key.arg()).is_some();
            if let Some(key) = keys.iter().find(exists) {
                return Ok(space.logical(key.bytes()).into());
            }
            if cursor == 0 {
                break;
            }
            tasks::breathe().await;
        }
    }
    Ok(Value::Nil)
}

/// What a flush of these namespaces in every database would do.
pub async fn rehearse_flush(spaces: &[Rc<Space>]) -> Result<Removed> {
    steadily(async || {
        let mut sum = Removed::default();
        for space in spaces {
            let mut walk = Walk::new("purge", space, Databases::All, b"*").frugally();
            let mut count =
                |db, key: host::Arg, state| match space.shadow && is_foreign(db, key.bytes(), state) {
                    true => {
                        sum.skipped += 1;
                        sum.lasting += u64::from(state.deadline.is_none());
                    }
                    false => sum.deleted += 1,
                };
            while walk.next(&mut count).await? {}
        }
        Ok(sum)
    })
    .await
}

async fn has_keys(space: &Rc<Space>) -> Result<bool> {
    steadily(async || {
        let (mut walk, mut found) = (Walk::new("check", space, Databases::All, b"*").frugally(), false);
        while walk.next(|_, _, _| found = true).await? && !found {}
        Ok(found)
    })
    .await
}

/// Whether there are keys under a tenant's prefix, in production or in the shadow. Takes a scan only
/// where some key may start with that name.
pub async fn holds_keys(tenant: &[u8]) -> Result<bool> {
    let production = settings::layout().tenant(tenant)?;
    ledger::listen();
    ledger::check_sizes();
    census::drive_until(ledger::has_seen_keyspace).await?;
    for shadow in [false, true] {
        let may_hold = match table::find(tenant, shadow) {
            Some(space) => space.account.keys() > 0 || space.account.coverage() != Coverage::Whole,
            None => ledger::may_hold_keys(&production, shadow),
        };
        if may_hold && has_keys(&life::get(Some(tenant), shadow)?).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One line of `INFO keyspace`.
pub struct KeyspaceFigures {
    pub db: i32,
    pub keys: u64,
    pub expires: u64,
    /// In milliseconds.
    pub avg_ttl: u64,
}

/// Never waits. Exact for a small namespace; a large one's TTLs are judged by a sample, and one whose
/// index is being filled shows the keys so far.
pub fn keyspace_figures(space: &Space) -> Vec<KeyspaceFigures> {
    ledger::check_sizes();
    census::fill_now(space, Some(Instant::now() + INFO_EFFORT));
    let databases = space.account.index().databases();
    let figures = |db| {
        let (mut cursor, mut examined, mut met, mut expires, mut ttls) = (0, 0, 0, 0, 0);
        let (mut keys, now) = (Vec::new(), host::now_ms());
        let is_partial = space.account.coverage() == Coverage::Partial;
        while !is_partial && let Ok((next, count)) = walk::page(space, db, cursor, b"*", &mut keys) {
            for state in keys.drain(..).filter_map(|key| walk::check(db, key.arg())) {
                met += 1;
                expires += u64::from(state.deadline.is_some());
                ttls += state.deadline.map_or(0, |deadline| deadline.saturating_sub(now).max(0) as u128);
            }
            (cursor, examined) = (next, examined + count);
            if cursor == 0 || examined >= INFO_SAMPLE {
                break;
            }
        }
        let has_met_all = !is_partial && cursor == 0 && walk::sees_all_keys();
        let keys = if has_met_all { met } else { space.account.index().count(db) };
        let avg_ttl = (ttls / u128::from(expires.max(1))) as u64;
        KeyspaceFigures { db, keys, expires: expires * keys / met.max(1), avg_ttl }
    };
    databases.into_iter().map(figures).filter(|figures| figures.keys > 0).collect()
}
