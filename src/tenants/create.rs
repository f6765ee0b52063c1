//! `CREATE` and `REGISTER`. A new tenant never silently gets keys that exist already.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::commands::identity;
use super::record::{LONGEST_NAME, Life, Record, check_id, is_token};
use super::secret::{Secret, random_token};
use super::tenant_settings::Settings;
use super::throttle::{self, Origin};
use super::{commit, delete, registry};
use crate::cluster::{self, ShardWork};
use crate::commands::Reader;
use crate::error::{Error, Result, error};
use crate::host::{self, Ctx, Global, User, Value};
use crate::keyspace::{Databases, Scan};
use crate::namespace::{Stored, shadow_login};
use crate::tasks::{self, Turn, Work};
use crate::{settings, usage};

/// What self-service ids start with.
const NUMBERED: &str = "t_";

/// How long `CREATE` waits for the last holder's keys to go.
const DELETION_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Creations {
    turn: Turn,
    /// Every number up to this one is in the registry.
    numbers_used: Cell<u64>,
}

static CREATIONS: Global<Creations> = Global::new();

#[derive(Default)]
struct Order {
    name: Option<String>,
    app_id: Option<String>,
    secret: Option<Secret>,
    settings: Settings,
}

pub fn create(ctx: Ctx, mut args: Reader) -> Result<()> {
    let id = args.value("the tenant")?;
    let words = args.take_redacted(ctx, 3);
    let (id, mut args) = (check_id(id)?.to_owned(), Reader(host::Str::as_args(&words)));
    settings::layout().tenant(id.as_bytes())?;
    let (mut order, mut adopt, mut names_shared) = (Order::default(), false, false);
    while let Some(option) = args.option() {
        names_shared |= option == "SHARED";
        match option.as_str() {
            "NAME" => order.name = Some(name(&mut args)?),
            "ADOPT" => adopt = true,
            "SECRET" => order.secret = Some(Secret::bring(args.value("SECRET")?)?),
            "APPID" => {
                let app_id = Some(args.text("APPID")?).filter(|app_id| is_token(app_id.as_bytes()));
                order.app_id = Some(
                    app_id
                        .ok_or(Error::fixed("ERR APPID must be 1 to 64 of A-Z a-z 0-9 _ . @ -"))?
                        .to_owned(),
                );
            }
            _ => order.settings.read(&option, &mut args)?,
        }
    }
    // Whoever wrote the adopted keys is likely to go on writing them.
    order.settings.limits.shared |= adopt && !names_shared;
    cluster::require_leader()?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        wait_for_deletion(&id).await;
        let _turn = CREATIONS.get().turn.take().await;
        check_free(&id)?;
        cluster::on_every_shard(Probe::Named { id: id.clone(), adopt })
            .await?
            .into_iter()
            .try_for_each(|found| found.obstacle.map_or(Ok(()), Err))?;
        let reply = enrol(&id, order).await?;
        if let Some(books) = usage::books(id.as_bytes()).filter(|_| adopt) {
            usage::surveyed(&books.live).await;
        }
        Ok(reply)
    })
}

pub fn register(ctx: Ctx, mut args: Reader) -> Result<()> {
    let mut order = Order { name: Some(name(&mut args)?), ..Order::default() };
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
        let _turn = CREATIONS.get().turn.take().await;
        throttle::check(origin)?;
        let id = next_id().await?;
        settings::layout().tenant(id.as_bytes())?;
        enrol(&id, order).await.inspect(|_| throttle::count(origin))
    })
}

fn name(args: &mut Reader) -> Result<String> {
    let name = args.text("the name")?;
    if (1..=LONGEST_NAME).contains(&name.len()) {
        Ok(name.to_owned())
    } else {
        Err(error!("ERR the name must be 1 to {LONGEST_NAME} bytes long"))
    }
}

async fn wait_for_deletion(id: &str) {
    let started = Instant::now();
    delete::tick();
    tasks::soon(|| {
        registry::find(id.as_bytes()).is_none_or(|old| old.life != Life::Deleting)
            || started.elapsed() > DELETION_PATIENCE
    })
    .await;
}

fn check_free(id: &str) -> Result<()> {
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

async fn enrol(id: &str, order: Order) -> Result<Value> {
    let secret = order.secret.map_or_else(Secret::generate, Ok)?;
    let mut record = Record::new(id, secret.hash(), registry::find(id.as_bytes()).as_deref());
    record.app_id = order.app_id.map_or_else(|| random_token::<8>("app_"), Ok)?;
    record.name = order.name.unwrap_or_else(|| id.to_owned());
    record.settings.value = order.settings;
    let committed = commit(|| {
        check_free(id)?;
        if registry::by_app_id(record.app_id.as_bytes()).is_some()
            || registry::by_secret(secret.hash()).is_some()
        {
            return Err(Error::fixed(
                "ERR another tenant has that APPID or SECRET; leave it out to get a new one",
            ));
        }
        Ok(vec![record.clone()])
    })
    .await?;
    let mut fields = identity(&record);
    fields.insert(2, ("app_secret", secret.reveal().into()));
    Ok(committed.reply_with(fields))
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

async fn next_id() -> Result<String> {
    let used = &CREATIONS.get().numbers_used;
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
