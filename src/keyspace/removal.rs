//! Removing all keys of a namespace: `FLUSHDB`, `PURGE` and the deletion of a tenant.

use serde::{Deserialize, Serialize};

use super::{Databases, Scan, Seen};
use crate::error::Result;
use crate::host::Str;
use crate::namespace::Prefix;

pub struct Removal<'a> {
    /// Names the job in `NS.JOBS`.
    pub kind: &'static str,
    pub prefix: &'a Prefix,
    pub scope: Databases,
    /// Leave keys without a TTL: under the shadow prefix, they are some application's own.
    pub spare_foreign: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Removed {
    pub deleted: u64,
    pub skipped: u64,
}

impl std::iter::Sum for Removed {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            deleted: a.deleted + b.deleted,
            skipped: a.skipped + b.skipped,
        })
    }
}

impl Removal<'_> {
    pub async fn run(self) -> Result<Removed> {
        let mut scan = Scan::new(self.kind, self.scope, &self.prefix.pattern(b"*"));
        scan.writes = !self.dry_run;
        let (mut removed, mut left) = (Removed::default(), Seen::default());
        while let Some(batch) = scan.next().await? {
            let ctx = batch.ctx();
            for name in batch.names() {
                let key = Str::new(name);
                if self.spare_foreign && ctx.peek(key.arg()).is_some_and(|state| state.deadline.is_none()) {
                    removed.skipped += u64::from(left.insert(batch.db, name));
                } else {
                    removed.deleted += u64::from(if self.dry_run {
                        left.insert(batch.db, name)
                    } else {
                        ctx.unlink(key.arg())
                    });
                }
            }
        }
        left.release().await;
        Ok(removed)
    }
}
