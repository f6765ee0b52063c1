//! `IMPORT`: moves keys from the days of client-side prefixes into a tenant's namespace.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::registry;
use crate::cluster::{self, ShardWork};
use crate::commands::{Reader, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{Ctx, KeyType, Str, Value};
use crate::keyspace::{Databases, Scan, Seen};
use crate::namespace::{Prefix, matches, slot_of};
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
    /// The keys are all a private server's, whatever they look like.
    #[serde(default)]
    all: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Imported {
    moved: u64,
    skipped: u64,
    /// A key that would change its slot.
    stranded: Option<Vec<u8>>,
    #[serde(default)]
    skipped_keys: Vec<Vec<u8>>,
    /// Keys that match and were under the tenant's prefix before, so that it knows them by shorter names.
    #[serde(default)]
    inside_keys: Vec<Vec<u8>>,
}

/// The most keys that a reply names, of each kind.
const MOST_NAMED: usize = 1000;

fn name_in(names: &mut Vec<Vec<u8>>, name: &[u8]) {
    if names.len() < MOST_NAMED {
        names.push(name.to_vec());
    }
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
            "ALL" => import.all = true,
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
    let mut fields = vec![("moved", sum(|shard| shard.moved)), ("skipped", sum(|shard| shard.skipped))];
    let mut list = |field, names: fn(&Imported) -> &Vec<Vec<u8>>| {
        let names: Vec<Value> =
            shards.iter().flat_map(names).take(MOST_NAMED).map(|name| name.as_slice().into()).collect();
        fields.extend((!names.is_empty()).then_some((field, Value::Array(names))));
    };
    list("skipped_keys", |shard| &shard.skipped_keys);
    list("inside_keys", |shard| &shard.inside_keys);
    Ok(Value::Map(fields))
}

impl ShardWork for Import {
    const NAME: &'static str = "import";
    type Output = Imported;

    async fn run(self) -> Result<Imported> {
        registry::check_layout()?;
        let prefix = settings::layout().tenant(&self.tenant)?;
        let (mut imported, mut left) = (Imported::default(), Seen::default());
        // Longest first: `a:a:k` has to make way before `a:k` can take its name.
        for (_, db, name) in self.keys_inside(&prefix, &mut imported).await?.into_iter().rev() {
            tasks::breathe().await;
            if !self.dry_run {
                tasks::until_writable().await?;
            }
            if let Some(hash) = self.take(db, &name, &prefix, &mut imported, &mut left) {
                strip_fields(db, &hash, &self.strip_fields).await?;
            }
        }
        let mut scan = Scan::new("import", Databases::All, &self.pattern);
        scan.writes = !self.dry_run;
        while let Some(batch) = scan.next().await? {
            registry::tenant(&self.tenant)?;
            // What is in the namespace already includes what this job has just moved.
            let outside = batch.names().filter(|name| prefix.strip(name).is_none());
            let hashes: Vec<_> = outside
                .filter_map(|name| self.take(batch.db, name, &prefix, &mut imported, &mut left))
                .collect();
            for key in hashes {
                strip_fields(batch.db, &key, &self.strip_fields).await?;
            }
        }
        left.release().await;
        Ok(imported)
    }
}

impl Import {
    /// Looks for matching keys under the tenant's own prefix. With `ALL` they are to be moved too, and
    /// are returned by length. Otherwise they are named.
    async fn keys_inside(
        &self,
        prefix: &Prefix,
        imported: &mut Imported,
    ) -> Result<BTreeSet<(usize, i32, Vec<u8>)>> {
        let mut found = BTreeSet::new();
        let literal = self.pattern.iter().take_while(|byte| !b"*?[\\".contains(byte));
        if literal.zip(prefix.bytes()).any(|(ours, theirs)| ours != theirs) {
            return Ok(found);
        }
        let mut scan = Scan::new("import", Databases::All, &self.pattern);
        while (self.all || found.len() < MOST_NAMED)
            && let Some(batch) = scan.next().await?
        {
            let inside = batch.names().filter(|name| prefix.strip(name).is_some());
            found.extend(inside.map(|name| (name.len(), batch.db, name.to_vec())));
        }
        if !self.all {
            std::mem::take(&mut found).iter().for_each(|(.., name)| name_in(&mut imported.inside_keys, name));
        }
        Ok(found)
    }

    /// Moves and counts one key. Returns its new name if its fields are to be stripped.
    fn take(
        &self,
        db: i32,
        name: &[u8],
        prefix: &Prefix,
        imported: &mut Imported,
        left: &mut Seen,
    ) -> Option<Vec<u8>> {
        match self.move_key(db, name, prefix, &mut imported.stranded) {
            Some(_) if self.dry_run => imported.moved += u64::from(left.insert(db, name)),
            Some(target) => {
                imported.moved += 1;
                return Some(target).filter(|_| !self.strip_fields.is_empty());
            }
            None if left.insert(db, name) => {
                imported.skipped += 1;
                name_in(&mut imported.skipped_keys, name);
            }
            None => {}
        }
        None
    }

    /// Even `ALL` leaves the keys of another registered tenant.
    fn is_another_s(&self, key: &[u8]) -> bool {
        if !self.all {
            return registry::is_someones(key);
        }
        settings::layout().owner_of(key).is_some_and(|owner| {
            owner != self.tenant && registry::find(&owner).is_some_and(|record| record.is_tenant())
        })
    }

    /// The key's new name, if it was moved or could be.
    fn move_key(
        &self,
        db: i32,
        name: &[u8],
        prefix: &Prefix,
        stranded: &mut Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let rest = name.strip_prefix(&*self.strip).filter(|_| !self.is_another_s(name))?;
        let mut target = Vec::new();
        prefix.join(&[&self.add, rest].concat(), &mut target);
        if slot_of(name) != slot_of(&target) && cluster::in_cluster() {
            stranded.get_or_insert_with(|| name.to_vec());
            return None;
        }
        let ctx = Ctx::on_database(db)?;
        let moved = match self.dry_run {
            // With `ALL`, a key that has the name is about to be moved itself.
            true => {
                (self.all && matches(&self.pattern, &target)) || ctx.peek(Str::new(&target).arg()).is_none()
            }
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
    let (mut fields, mut cursor) = (BTreeSet::new(), b"0".to_vec());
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
