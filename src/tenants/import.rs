//! `IMPORT`: moves keys from the days of client-side prefixes into a tenant's namespace.

use serde::{Deserialize, Serialize};

use super::registry;
use crate::cluster::{self, ShardWork};
use crate::commands::{Reader, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{Ctx, KeyType, Str, Value};
use crate::keyspace::{Databases, Scan, Seen};
use crate::namespace::{Logical, Prefix, Stored, slot_of};
use crate::settings;
use crate::tasks::{self, Work};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Import {
    tenant: Vec<u8>,
    pattern: Vec<u8>,
    strip: Vec<u8>,
    add: Vec<u8>,
    strip_fields: Vec<u8>,
    dry_run: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Imported {
    moved: u64,
    skipped: u64,
    /// A key that would change its slot.
    stranded: Option<Vec<u8>>,
}

pub fn import(ctx: Ctx, mut args: Reader) -> Result<()> {
    let mut import = Import { tenant: args.value("the tenant")?.to_vec(), ..Import::default() };
    registry::tenant(&import.tenant)?;
    while let Some(option) = args.option() {
        match option.as_str() {
            "MATCH" => import.pattern = args.value(&option)?.to_vec(),
            "STRIP" => import.strip = args.value(&option)?.to_vec(),
            "ADD" => import.add = args.value(&option)?.to_vec(),
            "STRIPFIELDS" => import.strip_fields = args.value(&option)?.to_vec(),
            "DRYRUN" => import.dry_run = true,
            _ => return Err(unknown_option(&option)),
        }
    }
    if import.pattern.is_empty() {
        return Err(Error::fixed("ERR IMPORT needs MATCH and a pattern of the keys to move"));
    }
    tasks::reply_when_done(ctx, Work::Admin, async move {
        if cluster::in_cluster() && !import.dry_run {
            on_every_shard(Import { dry_run: true, ..import.clone() }).await?;
        }
        on_every_shard(import).await
    })
}

async fn on_every_shard(import: Import) -> Result<Value> {
    let dry_run = import.dry_run;
    let shards = cluster::on_every_shard(import).await?;
    if let Some(key) = shards.iter().find_map(|shard| shard.stranded.as_ref()).filter(|_| dry_run) {
        return Err(error!(
            "ERR nothing was moved: {} would change its slot. Without STRIP and ADD no key does",
            quoted(key)
        ));
    }
    let sum = |count: fn(&Imported) -> u64| Value::from(shards.iter().map(count).sum::<u64>());
    Ok(Value::Map(vec![("moved", sum(|shard| shard.moved)), ("skipped", sum(|shard| shard.skipped))]))
}

impl ShardWork for Import {
    const NAME: &'static str = "import";
    type Output = Imported;

    async fn run(self) -> Result<Imported> {
        registry::check_layout()?;
        let prefix = settings::layout().tenant(&self.tenant)?;
        let mut scan = Scan::new("import", Databases::All, &self.pattern);
        scan.writes = !self.dry_run;
        let (mut imported, mut left) = (Imported::default(), Seen::default());
        while let Some(batch) = scan.next().await? {
            registry::tenant(&self.tenant)?;
            let mut hashes = Vec::new();
            // What is in the namespace already includes what this job has just moved.
            for name in batch.names().filter(|name| prefix.strip(Stored(name)).is_none()) {
                match self.move_key(batch.db, name, &prefix, &mut imported.stranded) {
                    Some(_) if self.dry_run => imported.moved += u64::from(left.insert(batch.db, name)),
                    Some(target) => {
                        imported.moved += 1;
                        hashes.extend(Some(target).filter(|_| !self.strip_fields.is_empty()));
                    }
                    None => imported.skipped += u64::from(left.insert(batch.db, name)),
                }
            }
            for key in hashes {
                strip_fields(batch.db, &key, &self.strip_fields).await?;
            }
        }
        left.release().await;
        Ok(imported)
    }
}

impl Import {
    /// The key's new name, if it was moved or could be.
    fn move_key(
        &self,
        db: i32,
        name: &[u8],
        prefix: &Prefix,
        stranded: &mut Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let rest = name.strip_prefix(&*self.strip).filter(|_| !registry::is_someones(Stored(name)))?;
        let mut target = Vec::new();
        prefix.store(Logical(&[&self.add, rest].concat()), &mut target);
        if slot_of(name) != slot_of(&target) && cluster::in_cluster() {
            stranded.get_or_insert_with(|| name.to_vec());
            return None;
        }
        let ctx = Ctx::on_database(db)?;
        let moved = match self.dry_run {
            true => ctx.peek(Str::new(&target).arg()).is_none(),
            false => {
                ctx.write(c"RENAMENX", &[name, &target]).is_ok_and(|reply| reply.get().integer() == Some(1))
            }
        };
        moved.then_some(target)
    }
}

/// Takes `start` off the fields of a hash, in slices. A field whose new name is taken stays.
async fn strip_fields(db: i32, key: &[u8], start: &[u8]) -> Result<()> {
    let on_database = || Ctx::on_database(db).expect("the database was scanned");
    if on_database().peek(Str::new(key).arg()).is_none_or(|state| state.kind != KeyType::Hash) {
        return Ok(());
    }
    // Shortest first: `p:x` has to make way before `p:p:x` can take its name.
    let (mut fields, mut cursor) = (std::collections::BTreeSet::new(), b"0".to_vec());
    loop {
        let reply = on_database().call(c"HSCAN", &[key, &cursor, b"COUNT", b"256"])?;
        let names =
            reply.get().item(1).into_iter().flat_map(|page| page.pairs()).map(|(field, _)| field.bytes());
        fields.extend(
            names.filter(|field| field.starts_with(start)).map(|field| (field.len(), field.to_vec())),
        );
        cursor = reply.get().item(0).map_or(b"0".as_slice(), |next| next.bytes()).to_vec();
        if cursor == b"0" {
            break;
        }
        tasks::breathe().await;
    }
    for (_, field) in fields {
        tasks::breathe().await;
        tasks::until_writable().await?;
        rename_field(on_database(), key, &field, &field[start.len()..])?;
    }
    Ok(())
}

fn rename_field(ctx: Ctx, key: &[u8], old: &[u8], new: &[u8]) -> Result<()> {
    let value = ctx.call(c"HGET", &[key, old])?;
    if value.is_null() || ctx.write(c"HSETNX", &[key, new, value.get().bytes()])?.get().integer() != Some(1) {
        return Ok(());
    }
    // Fields have TTLs of their own from Redis 7.4 on; before, the command is unknown.
    let deadline = ctx
        .call(c"HPEXPIRETIME", &[key, b"FIELDS", b"1", old])
        .ok()
        .and_then(|reply| reply.get().item(0)?.integer());
    if let Some(deadline) = deadline.filter(|&deadline| deadline > 0) {
        ctx.write(c"HPEXPIREAT", &[key, deadline.to_string().as_bytes(), b"FIELDS", b"1", new])?;
    }
    ctx.write(c"HDEL", &[key, old]).map(drop)
}
