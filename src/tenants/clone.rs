//! `CLONE`: a new tenant with a copy of another's data.
//!
//! While its keys arrive, the id has a record that says `Deleting`, and only this job keeps the
//! deletion from starting. So after an error, a crash or a failover the keys go by themselves.

use std::ffi::{CStr, CString};

use serde::{Deserialize, Serialize};

use super::commit::commit;
use super::merge::Update;
use super::order::Order;
use super::record::Record;
use super::secret::Given;
use super::snapshot::{Output, Reporter, Snapshot};
use super::{create, delete, describe, probe, registry};
use crate::cluster::{self, ShardWork};
use crate::commands::Reader;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, KeyState, Value};
use crate::rewrite::TtlPolicy;
use crate::spaces;
use crate::tasks::{self, Work};
use crate::usage::{self, Limits};

const TOO_MANY_KEYS: Error =
    Error::fixed("OOM the source has more keys than the clone's MAXKEYS; nothing was made");
const TOO_LARGE: Error =
    Error::fixed("OOM the source is larger than the clone's MAXMEMORY; nothing was made");
const SERVER_FULL: Error =
    Error::fixed("OOM the clone would take the server to its maxmemory; nothing was made");
const OVERTAKEN: Error = Error::fixed("ERR the clone was given up by another node; try again");

/// Of `maxmemory`. A clone must not make the server evict.
const FULL: f64 = 0.95;

/// The frame before the commands for another database.
const SELECT: &[u8] = b"select";

pub fn clone(ctx: Ctx, mut args: Reader) -> Result<()> {
    let source = args.value("the source")?.to_vec();
    let (id, order) = create::read_order(ctx, args, 3)?;
    if order.adopt {
        return Err(Error::fixed("ERR a clone cannot ADOPT; give it an id that has no keys"));
    }
    let source = registry::tenant(&source)?.id.clone();
    tasks::reply_when_done(ctx, Work::Admin, async move {
        make(source, &id, order).await.inspect_err(|_| delete::tick())
    })
}

async fn make(source: String, id: &str, mut order: Order) -> Result<Value> {
    let secret = Given::or_generated(order.secret.take())?;
    let turn = create::turn_for(id).await;
    probe::check_everywhere(id, false).await?;
    let _spared = delete::spare(id);
    let mut record = Record::default();
    commit(|| {
        probe::check_free(id)?;
        record = order.record(id, secret.hash())?;
        Ok(vec![record.reserve()])
    })
    .await?;
    drop(turn);

    let reservation = Record::clone(&*registry::find(id.as_bytes()).ok_or(OVERTAKEN)?);
    let slots = cluster::slot_owners()?;
    let fill = Fill { source, reservation: reservation.clone(), limits: order.settings.limits };
    cluster::on_every_shard(fill).await?;
    cluster::check_owners(&slots)?;
    let committed = commit(|| {
        check_reserved(&reservation)?;
        registry::check_unique(&record).map(|()| vec![record.clone()])
    })
    .await?;
    create::until_measured(id.as_bytes()).await;
    Ok(committed.reply_with(describe::with_secret(&record, secret.reveal())))
}

fn check_reserved(reservation: &Record) -> Result<()> {
    registry::find(reservation.id.as_bytes()).filter(|now| **now == *reservation).map(drop).ok_or(OVERTAKEN)
}

/// Has a shard copy its keys.
#[derive(Serialize, Deserialize)]
pub struct Fill {
    source: String,
    reservation: Record,
    limits: Limits,
}

impl ShardWork for Fill {
    const NAME: &'static str = "fill";
    type Output = ();

    async fn run(self) -> Result<()> {
        let Self { source, reservation, limits } = self;
        let _spared = delete::spare(&reservation.id);
        Update::of(vec![reservation.clone()]).learn().await?;
        let target = spaces::get(Some(reservation.id.as_bytes()), false)?;
        let open = || Ok(Feed { limits, keys: 0, bytes: 0, db: None });
        let (mut snapshot, mut db) = (Snapshot::start("clone", &source, &target.prefix, open).await?, 0);
        while snapshot.keys.is_none() {
            snapshot.receive().await?;
            tasks::until_writable().await?;
            check_reserved(&reservation)?;
            if host::memory_ratio() >= FULL {
                return Err(SERVER_FULL);
            }
            snapshot.drain(|frame| run_frame(&mut db, frame))?;
        }
        if limits.maxmemory > 0 && spaces::measure_now(&target).await?.1 > limits.maxmemory {
            return Err(TOO_LARGE);
        }
        Ok(())
    }
}

fn run_frame(db: &mut i32, frame: &[&[u8]]) -> Result<()> {
    if frame[0] == SELECT {
        *db = i32::from_ne_bytes(frame[1].try_into().expect("the child sent a number"));
        return Ok(());
    }
    let name = CString::new(frame[0]).expect("the child sent a command's name");
    Ctx::on_database(*db).expect("the child found keys there").write(&name, &frame[1..]).map(drop)
}

/// In the child: passes the commands to the server, and stops early where the quota is sure to be passed.
struct Feed {
    limits: Limits,
    keys: u64,
    bytes: u64,
    db: Option<i32>,
}

impl Output for Feed {
    fn begin_key(
        &mut self,
        reporter: &mut Reporter,
        db: i32,
        key: Arg,
        state: KeyState,
    ) -> Result<Option<i64>> {
        let Limits { maxkeys, maxmemory, default_ttl, max_ttl, .. } = self.limits;
        self.keys += 1;
        if maxkeys > 0 && self.keys > maxkeys {
            return Err(TOO_MANY_KEYS);
        }
        if maxmemory > 0 {
            self.bytes += Ctx::on_database(db).and_then(|ctx| usage::measure(ctx, key)).unwrap_or(0);
            // A copy can be more compact than what has grown over time.
            if self.bytes / 2 > maxmemory {
                return Err(TOO_LARGE);
            }
        }
        if self.db.replace(db) != Some(db) {
            reporter.send(SELECT, &[&db.to_ne_bytes()])?;
        }
        Ok(TtlPolicy::new(default_ttl, max_ttl, 0).map_or(state.deadline, |policy| {
            let deadline = state.deadline.unwrap_or(host::now_ms() + policy.default);
            Some(policy.max.map_or(deadline, |max| deadline.min(host::now_ms() + max)))
        }))
    }

    fn command(&mut self, reporter: &mut Reporter, name: &CStr, args: &[&[u8]]) -> Result<()> {
        reporter.send(name.to_bytes(), args)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
