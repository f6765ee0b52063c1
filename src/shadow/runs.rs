//! `START` and `STOP`: a named run is a record in the registry, so it outlasts restarts and spans a cluster.

use std::rc::Rc;

use super::admission::is_paused;
use super::purge::{Purge, Scope};
use super::status::{self, Status};
use crate::commands::{Reader, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Ctx, User, Value};
use crate::namespace::run_login;
use crate::settings::{self, LONGEST_TTL};
use crate::spaces::{self, RunTerms};
use crate::tasks::{self, Work};
use crate::tenants::{self, Life, Record, Secret};
use crate::{cluster, usage};

/// Each key of a run is matched against the prefixes of all.
const MOST_RUNS: usize = 100;
const LONGEST_GLOBS: usize = 4096;

pub fn read_name(args: &mut Reader) -> Result<String> {
    let name = args.value("the run")?;
    let text = str::from_utf8(name).ok().filter(|_| tenants::is_token(name));
    text.map(str::to_owned)
        .ok_or_else(|| error!("ERR a run's name is 1 to 64 of A-Z a-z 0-9 _ . @ -, not {}", quoted(name)))
}

pub fn record(name: &str) -> Result<Rc<Record>> {
    tenants::live(run_login(name).as_bytes())
        .ok_or_else(|| error!("ERR no run '{name}'; NS.LOADTEST LIST shows them"))
}

/// When the tenant was registered, or 0 for an ACL user.
pub fn check_tenant(tenant: &str) -> Result<u64> {
    settings::layout().tenant(tenant.as_bytes())?;
    let born = tenants::live(tenant.as_bytes()).map(|record| record.born);
    born.or_else(|| User::exists(tenant.as_bytes()).then_some(0))
        .ok_or_else(|| error!("ERR no tenant or ACL user '{tenant}'; NS.TENANT LIST shows the tenants"))
}

fn check_free(name: &str) -> Result<()> {
    if record(name).is_ok() {
        Err(error!("ERR run '{name}' is running already; STOP it, or choose another name"))
    } else if spaces::runs().len() >= MOST_RUNS {
        Err(error!("ERR there are {MOST_RUNS} runs already; STOP one"))
    } else {
        Ok(())
    }
}

pub fn start(ctx: Ctx, mut args: Reader) -> Result<()> {
    let (name, mut terms, mut tenant) = (read_name(&mut args)?, RunTerms::default(), None);
    while let Some(option) = args.option() {
        match option.as_str() {
            "TENANT" => tenant = Some(tenants::check_id(args.value("TENANT")?)?.to_owned()),
            "TTL" => {
                let ttl = Some(args.number("TTL", LONGEST_TTL)?).filter(|&seconds| seconds > 0);
                terms.ttl = Some(
                    ttl.ok_or(Error::fixed("ERR TTL must be a second or more: test data always expires"))?,
                );
            }
            "MAXMEMORY" => terms.maxmemory = Some(usage::read_size(args.text("MAXMEMORY")?)?),
            "READTHROUGH" => {
                let globs = Some(args.value("READTHROUGH")?).filter(|globs| globs.len() <= LONGEST_GLOBS);
                terms.readthrough = Some(
                    globs
                        .ok_or_else(|| error!("ERR READTHROUGH takes at most {LONGEST_GLOBS} bytes"))?
                        .to_vec(),
                );
            }
            _ => return Err(unknown_option(&option)),
        }
    }
    cluster::require_leader()?;
    check_free(&name)?;
    tenant.as_deref().map(check_tenant).transpose()?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        // An earlier run of this name may have left keys, if its purge was cut short.
        let left = Purge::of(Scope::Leftovers(name.clone(), tenant.clone())).everywhere().await?.skipped;
        if left > 0 {
            return Err(error!(
                "ERR {left} keys under the prefix of run '{name}' are not known to be test data; choose another name"
            ));
        }
        let (username, password) = (run_login(&name), Secret::generate()?);
        let committed = tenants::commit(|| {
            check_free(&name)?;
            terms.tenant =
                tenant.map(|tenant| check_tenant(&tenant).map(|born| (tenant, born))).transpose()?;
            let record =
                Record::new(&username, password.hash(), tenants::find(username.as_bytes()).as_deref());
            Ok(vec![Record { run: Some(terms), ..record }])
        })
        .await?;
        let prefix = spaces::in_run(name.as_bytes(), None)?.prefix.bytes().into();
        Ok(committed.reply_with(vec![
            ("username", username.as_str().into()),
            ("password", password.reveal().into()),
            ("prefix", prefix),
        ]))
    })
}

pub fn stop(ctx: Ctx, mut args: Reader) -> Result<()> {
    let name = read_name(&mut args)?;
    cluster::require_leader()?;
    record(&name)?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let (status, run): (Status, _) = (status::everywhere(Some(name.clone())).await?, record(&name)?);
        tenants::commit(|| Ok(vec![record(&name)?.revoked(Life::Deleted)])).await?.ok()?;
        let seconds = (host::now_us() as u64).saturating_sub(run.born) / 1_000_000;
        let mut report = vec![("duration", seconds)];
        report.extend(status.report());
        let figures: Vec<String> = report.iter().map(|(name, figure)| format!("{name}={figure}")).collect();
        host::log_notice(&format!("run '{name}' stopped: {}", figures.join(" ")));
        let tenant = run.run.as_ref().and_then(|terms| Some(terms.tenant.clone()?.0));
        report.push(("deleted", Purge::of(Scope::Leftovers(name, tenant)).everywhere().await?.deleted));
        Ok(Value::Map(report.into_iter().map(|(name, figure)| (name, figure.into())).collect()))
    })
}

pub fn list(ctx: Ctx, _args: Reader) -> Result<()> {
    let describe = |space: Rc<spaces::Space>| {
        let run = space.run.as_ref()?;
        let globs = run.terms.readthrough.as_deref();
        Some(Value::Map(vec![
            ("run", run.name.as_str().into()),
            ("tenant", space.tenant.as_deref().into()),
            ("username", run_login(&run.name).as_str().into()),
            ("prefix", space.prefix.bytes().into()),
            ("state", if is_paused(&space) { "paused" } else { "running" }.into()),
            ("started_at", (run.born / 1_000_000).into()),
            ("ttl", space.cap().into()),
            ("maxmemory", run.terms.maxmemory.into()),
            ("readthrough", globs.into()),
        ]))
    };
    ctx.reply(&Value::Array(spaces::runs().into_iter().filter_map(describe).collect()));
    Ok(())
}
