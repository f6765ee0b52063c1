//! The subcommands of `NS.LOADTEST`.

use super::purge::{Purge, Scope};
use super::{runs, status};
use crate::commands::{Reader, Subcommand, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Ctx, State, Value};
use crate::namespace::shadow_login;
use crate::spaces::flush::Removed;
use crate::tasks::{self, Work};
use crate::tenants::{self, Life, PAUSE_SWITCH, Record, Secret};
use crate::{cluster, settings};

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "start",
        usage: "run [TENANT tenant] [TTL seconds] [MAXMEMORY bytes] [READTHROUGH globs]",
        summary: "Starts a named run with a namespace and a login of its own, and shows its password this once.",
        run: runs::start,
    },
    Subcommand {
        name: "stop",
        usage: "run",
        summary: "Revokes a run's login, removes its data, and returns its report.",
        run: runs::stop,
    },
    Subcommand { name: "list", usage: "", summary: "Returns the runs.", run: runs::list },
    Subcommand {
        name: "login",
        usage: "[tenant]",
        summary: "Creates or renews a login of the unnamed shadow, and shows its password this once.",
        run: login,
    },
    Subcommand { name: "logout", usage: "[tenant]", summary: "Revokes a shadow login.", run: logout },
    Subcommand {
        name: "status",
        usage: "[RUN run]",
        summary: "Returns the state of shadow traffic, and the memory in use.",
        run: |ctx, args| tasks::reply_when_done(ctx, Work::Admin, status::reply(optional_run(args)?)),
    },
    Subcommand {
        name: "pause",
        usage: "[RUN run]",
        summary: "Stops shadow writes.",
        run: |ctx, args| set_paused(ctx, args, true),
    },
    Subcommand {
        name: "resume",
        usage: "[RUN run]",
        summary: "Lets shadow writes go on.",
        run: |ctx, args| set_paused(ctx, args, false),
    },
    Subcommand {
        name: "purge",
        usage: "[RUN run] [TENANT tenant] [DRYRUN] [ASYNC]",
        summary: "Removes shadow keys from every database.",
        run: purge,
    },
];

fn optional_tenant(mut args: Reader) -> Result<Option<String>> {
    let tenant = args.optional().map(|id| tenants::check_id(id).map(str::to_owned)).transpose()?;
    args.finish().map(|()| tenant)
}

fn login(ctx: Ctx, args: Reader) -> Result<()> {
    let tenant = optional_tenant(args)?;
    cluster::require_leader()?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let foreign = Purge { scope: Scope::Live { run: None, tenant: None }, dry_run: true }
            .everywhere()
            .await?
            .lasting;
        if foreign > 0 {
            let prefix = quoted(settings::layout().shadow().bytes());
            return Err(error!(
                "ERR an application seems to use the prefix {prefix}: {foreign} of its keys have no TTL. Choose another ns.shadow-prefix"
            ));
        }
        let (username, password) = (shadow_login(tenant.as_deref()), Secret::generate()?);
        let committed = tenants::commit(|| {
            tenant.as_deref().map(runs::check_tenant).transpose()?;
            Ok(vec![Record::new(&username, password.hash(), tenants::find(username.as_bytes()).as_deref())])
        })
        .await?;
        Ok(committed
            .reply_with(vec![("username", username.as_str().into()), ("password", password.reveal().into())]))
    })
}

fn logout(ctx: Ctx, args: Reader) -> Result<()> {
    let username = shadow_login(optional_tenant(args)?.as_deref());
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let revoked = || match tenants::find(username.as_bytes()) {
            Some(login) => Ok(vec![login.revoked(Life::Deleted)]),
            None => Err(error!("ERR NS.LOADTEST LOGIN has made no login '{username}'")),
        };
        tenants::commit(revoked).await?.ok()
    })
}

/// A replica of a cluster passes the command on to the shards. Any other has nobody to pass it to.
fn refuse_on_replica(ctx: Ctx) -> Result<()> {
    if ctx.state() & (State::REPLICA | State::CLUSTER) == State::REPLICA {
        Err(Error::READ_ONLY)
    } else {
        Ok(())
    }
}

fn optional_run(mut args: Reader) -> Result<Option<String>> {
    let run = match args.option().as_deref() {
        None => None,
        Some("RUN") => Some(runs::read_name(&mut args)?),
        Some(other) => return Err(unknown_option(other)),
    };
    run.as_deref().map(runs::record).transpose()?;
    args.finish().map(|()| run)
}

fn set_paused(ctx: Ctx, args: Reader, paused: bool) -> Result<()> {
    let record = match optional_run(args)? {
        Some(run) => {
            let mut record = Record::clone(&*runs::record(&run)?);
            record.paused.set(paused);
            record
        }
        None => {
            let mut switch = tenants::find(PAUSE_SWITCH.as_bytes()).as_deref().cloned().unwrap_or_default();
            switch.id = PAUSE_SWITCH.into();
            switch.suspended.set(paused);
            switch
        }
    };
    refuse_on_replica(ctx)?;
    tasks::reply_when_done(ctx, Work::Admin, async { tenants::commit_anywhere(record).await?.ok() })
}

fn purge(ctx: Ctx, mut args: Reader) -> Result<()> {
    let (mut run, mut tenant, mut dry_run, mut in_background) = (None, None, false, false);
    while let Some(option) = args.option() {
        match option.as_str() {
            "RUN" => run = Some(runs::read_name(&mut args)?),
            "TENANT" => tenant = Some(args.value("TENANT")?.to_vec()),
            "DRYRUN" => dry_run = true,
            "ASYNC" => in_background = true,
            _ => return Err(unknown_option(&option)),
        }
    }
    run.as_deref().map(runs::record).transpose()?;
    tenant.as_ref().map(|tenant| settings::layout().tenant(tenant)).transpose()?;
    let purge = Purge { scope: Scope::Live { run, tenant }, dry_run };
    if !purge.dry_run {
        refuse_on_replica(ctx)?;
    }
    tasks::reply_when_done(ctx, Work::Admin, async move {
        if !in_background {
            let Removed { deleted, skipped, .. } = purge.everywhere().await?;
            return Ok(Value::Map(vec![("deleted", deleted.into()), ("skipped", skipped.into())]));
        }
        // "Started" must not be said of a shard that is down.
        cluster::on_every_shard(cluster::RollCall).await?;
        let kind = if purge.dry_run { "dry run of a purge" } else { "purge" };
        tasks::spawn(async move {
            match purge.everywhere().await {
                Ok(Removed { deleted, skipped, .. }) => {
                    host::log_notice(&format!("{kind} done: {deleted} deleted, {skipped} skipped"))
                }
                Err(cause) => host::log_warning(&format!("{kind} stopped: {}", cause.reason())),
            }
        });
        Ok(Value::ok())
    })
}
