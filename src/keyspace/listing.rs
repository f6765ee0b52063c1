//! `KEYS`, `DBSIZE` and `RANDOMKEY` for one namespace.

use super::{Databases, Scan, Seen};
use crate::error::Result;
use crate::host::Value;
use crate::namespace::{Prefix, Stored};

/// Shows `visit` each key that the scan finds, once.
async fn each_once(mut scan: Scan, mut visit: impl FnMut(i32, Stored)) -> Result<()> {
    let mut seen = Seen::default();
    while let Some(batch) = scan.next().await? {
        batch
            .names()
            .filter(|name| seen.insert(batch.db, name))
            .for_each(|name| visit(batch.db, Stored(name)));
    }
    seen.release().await;
    Ok(())
}

pub async fn keys(prefix: &Prefix, db: i32, pattern: &[u8]) -> Result<Value> {
    let mut names = Vec::new();
    let scan = Scan::new("keys", Databases::One(db), &prefix.pattern(pattern));
    each_once(scan, |_, key| names.extend(prefix.strip(key).map(|key| Value::from(key.0)))).await?;
    Ok(Value::Array(names))
}

/// The number of keys in each database that has any, in order.
pub async fn count(prefix: &Prefix, scope: Databases) -> Result<Vec<(i32, u64)>> {
    let mut counts = std::collections::BTreeMap::new();
    each_once(Scan::new("count", scope, &prefix.pattern(b"*")), |db, _| *counts.entry(db).or_default() += 1)
        .await?;
    Ok(counts.into_iter().collect())
}

pub async fn random_key(prefix: &Prefix, db: i32) -> Result<Value> {
    for start in [fastrand::u64(..1 << 40), 0] {
        let mut scan = Scan::new("randomkey", Databases::One(db), &prefix.pattern(b"*")).starting_at(start);
        while let Some(batch) = scan.next().await? {
            let names: Vec<_> = batch.names().filter_map(|name| prefix.strip(Stored(name))).collect();
            if let Some(name) = fastrand::choice(names) {
                return Ok(name.0.into());
            }
        }
    }
    Ok(Value::Nil)
}
