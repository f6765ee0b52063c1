//! `CREATE`, `REGISTER` and `APPLY`. A new tenant never silently gets keys that exist already.

use std::time::{Duration, Instant};

use super::commit::{Committed, change, commit};
use super::order::{Order, read_name};
use super::record::{Credentials, Life, Record, check_id};
use super::secret::{Given, Hash};
use super::throttle::{self, Origin};
use super::{delete, describe, probe, registry};
use crate::commands::Reader;
use crate::error::{Error, Result, error};
use crate::host::{self, Ctx, Global, Str, Value};
use crate::tasks::{self, Turn, TurnGuard, Work};
use crate::{cluster, settings, spaces};

/// How long `CREATE` waits for the last holder's keys to go.
const DELETION_PATIENCE: Duration = Duration::from_secs(30);

static TURN: Global<Turn> = Global::new();

/// Reads `tenant [option ...]`, which starts at `index` in the command.
pub fn read_order(ctx: Ctx, mut args: Reader, index: usize) -> Result<(String, Order)> {
    let id = args.value("the tenant")?;
    let words = args.take_redacted(ctx, index + 1);
    let id = check_id(id)?.to_owned();
    settings::layout().tenant(id.as_bytes())?;
    let order = Order::read(Reader(Str::as_args(&words)))?;
    cluster::require_leader().map(|()| (id, order))
}

pub fn create(ctx: Ctx, args: Reader) -> Result<()> {
    let (id, order) = read_order(ctx, args, 2)?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let _turn = turn_for(&id).await;
        probe::check_everywhere(&id, order.adopt).await?;
        enrol_and_reveal(&id, order).await
    })
}

pub fn register(ctx: Ctx, mut args: Reader) -> Result<()> {
    let mut order = Order { name: Some(read_name(&mut args)?), ..Order::default() };
    let own_address =
        host::client_info(ctx.client_id()).and_then(|client| Origin::parse(&client.address).ok());
    let mut origin = own_address.unwrap_or(Origin(None));
    while let Some(option) = args.option() {
        match option.as_str() {
            "FROM" => origin = Origin::parse(args.text("FROM")?)?,
            _ => order.settings.read(&option, &mut args)?,
        }
    }
    cluster::require_leader()?;
    throttle::check(origin)?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let _turn = TURN.get().take().await;
        throttle::check(origin)?;
        let id = probe::next_id().await?;
        settings::layout().tenant(id.as_bytes())?;
        enrol_and_reveal(&id, order).await.inspect(|_| throttle::count(origin))
    })
}

pub fn apply(ctx: Ctx, args: Reader) -> Result<()> {
    let (id, order) = read_order(ctx, args, 2)?;
    let secret = order.secret.as_ref().map(Given::hash);
    let secret = secret.ok_or(Error::fixed("ERR APPLY needs SECRET or HASH; CREATE makes a secret up"))?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let _turn = turn_for(&id).await;
        if registry::live(id.as_bytes()).is_none() {
            probe::check_everywhere(&id, order.adopt).await?;
            return enrol(&id, &order, secret).await?.1.status("created");
        }
        let mut changed = false;
        let committed = change(id.as_bytes(), |record| {
            let before = record.clone();
            conform(record, order, secret).map(|()| changed = *record != before)
        })
        .await?;
        if !changed {
            return committed.status("unchanged");
        }
        until_measured(id.as_bytes()).await;
        committed.status("changed")
    })
}

/// Touches only what differs, so that each part keeps its version.
fn conform(record: &mut Record, order: Order, secret: Hash) -> Result<()> {
    if order.app_id.is_some_and(|app_id| app_id != record.app_id) {
        return Err(error!(
            "ERR tenant '{}' has the APPID '{}', which cannot change",
            record.id, record.app_id
        ));
    }
    if secret != record.credentials.value.current {
        if registry::by_secret(secret).is_some_and(|holder| holder.user() != record.id) {
            return Err(Error::fixed("ERR another tenant or credential has that secret; each needs its own"));
        }
        record.credentials.set(Credentials { current: secret, previous: None });
    }
    let name = order.name.unwrap_or_else(|| record.id.clone());
    if name != record.name {
        record.rename(name);
    }
    if !order.settings.same_as(&record.settings.value) {
        record.settings.set(order.settings);
    }
    Ok(())
}

/// One tenant is made at a time, and not before the keys of the last holder of its id have gone.
pub async fn turn_for(id: &str) -> TurnGuard<'static> {
    let started = Instant::now();
    delete::tick();
    tasks::soon(|| {
        registry::find(id.as_bytes()).is_none_or(|old| old.life != Life::Deleting)
            || started.elapsed() > DELETION_PATIENCE
    })
    .await;
    TURN.get().take().await
}

/// A quota holds from the moment that the tenant's keys have been measured.
pub async fn until_measured(id: &[u8]) {
    if let Some(space) = spaces::find(id, false) {
        spaces::measured(&space).await;
    }
}

async fn enrol(id: &str, order: &Order, secret: Hash) -> Result<(Record, Committed)> {
    let mut record = Record::default();
    let committed = commit(|| {
        probe::check_free(id)?;
        record = order.record(id, secret)?;
        Ok(vec![record.clone()])
    })
    .await?;
    if order.adopt {
        until_measured(id.as_bytes()).await;
    }
    Ok((record, committed))
}

async fn enrol_and_reveal(id: &str, mut order: Order) -> Result<Value> {
    let secret = Given::or_generated(order.secret.take())?;
    let (record, committed) = enrol(id, &order, secret.hash()).await?;
    Ok(committed.reply_with(describe::with_secret(&record, secret.reveal())))
}
