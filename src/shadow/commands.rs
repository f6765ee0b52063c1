//! The subcommands of `NS.LOADTEST`.

use serde::{Deserialize, Serialize};

use super::status;
use crate::cluster::{self, ShardWork};
use crate::commands::{Reader, Subcommand, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Ctx, State, User, Value};
use crate::namespace::shadow_login;
use crate::settings;
use crate::spaces::flush::{self, Removed};
use crate::spaces::{self, listing};
use crate::tasks::{self, Work};
use crate::tenants::{self, Life, PAUSE_SWITCH, Record, Secret};

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "login",
        usage: "[tenant]",
        summary: "Creates or renews a shadow login, and shows its password this once.",
        run: login,
    },
    Subcommand { name: "logout", usage: "[tenant]", summary: "Revokes a shadow login.", run: logout },
    Subcommand {
        name: "status",
        usage: "",
        summary: "Returns the state of shadow traffic, and the memory in use.",
        run: |ctx, _| tasks::reply_when_done(ctx, Work::Admin, status::report()),
    },
    Subcommand {
        name: "pause",
        usage: "",
        summary: "Stops shadow writes.",
        run: |ctx, _| set_paused(ctx, true),
    },
    Subcommand {
        name: "resume",
        usage: "",
        summary: "Lets shadow writes go on.",
        run: |ctx, _| set_paused(ctx, false),
    },
    Subcommand {
        name: "purge",
        usage: "[TENANT tenant] [DRYRUN] [ASYNC]",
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
        let foreign = Purge { tenant: None, dry_run: true }.everywhere().await?.skipped;
        if foreign > 0 {
            let prefix = quoted(settings::layout().shadow().bytes());
            return Err(error!(
                "ERR an application seems to use the prefix {prefix}: {foreign} of its keys have no TTL. Choose another ns.shadow-prefix"
            ));
        }
        let (username, password) = (shadow_login(tenant.as_deref()), Secret::generate()?);
        let committed = tenants::commit(|| {
            if let Some(tenant) =
                tenant.map(String::into_bytes).filter(|tenant| tenants::live(tenant).is_none())
            {
                settings::layout().tenant(&tenant)?;
                if !User::exists(&tenant) {
                    return Err(error!(
                        "ERR no tenant or ACL user {}; NS.TENANT LIST shows the tenants",
                        quoted(&tenant)
                    ));
                }
            }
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

fn set_paused(ctx: Ctx, paused: bool) -> Result<()> {
    refuse_on_replica(ctx)?;
    let mut switch =
        tenants::find(PAUSE_SWITCH.as_bytes()).map_or_else(Record::default, |switch| Record::clone(&switch));
    switch.id = PAUSE_SWITCH.into();
    switch.suspended.set(paused);
    tasks::reply_when_done(ctx, Work::Admin, async { tenants::commit_anywhere(switch).await?.ok() })
}

fn purge(ctx: Ctx, mut args: Reader) -> Result<()> {
    let (mut purge, mut in_background) = (Purge { tenant: None, dry_run: false }, false);
    while let Some(option) = args.option() {
        match option.as_str() {
            "TENANT" => purge.tenant = Some(args.value("TENANT")?.to_vec()),
            "DRYRUN" => purge.dry_run = true,
            "ASYNC" => in_background = true,
            _ => return Err(unknown_option(&option)),
        }
    }
    purge.tenant.as_ref().map(|tenant| settings::layout().tenant(tenant)).transpose()?;
    if !purge.dry_run {
        refuse_on_replica(ctx)?;
    }
    tasks::reply_when_done(ctx, Work::Admin, async move {
        if !in_background {
            let Removed { deleted, skipped } = purge.everywhere().await?;
            return Ok(Value::Map(vec![("deleted", deleted.into()), ("skipped", skipped.into())]));
        }
        // "Started" must not be said of a shard that is down.
        cluster::on_every_shard(cluster::RollCall).await?;
        let kind = if purge.dry_run { "dry run of a purge" } else { "purge" };
        tasks::spawn(async move {
            match purge.everywhere().await {
                Ok(Removed { deleted, skipped }) => {
                    host::log_notice(&format!("{kind} done: {deleted} deleted, {skipped} skipped"))
                }
                Err(cause) => host::log_warning(&format!("{kind} stopped: {}", cause.reason())),
            }
        });
        Ok(Value::ok())
    })
}

#[derive(Serialize, Deserialize)]
pub struct Purge {
    tenant: Option<Vec<u8>>,
    dry_run: bool,
}

impl Purge {
    async fn everywhere(self) -> Result<Removed> {
        Ok(cluster::on_every_shard(self).await?.into_iter().sum())
    }
}

impl ShardWork for Purge {
    const NAME: &'static str = "purge";
    type Output = Removed;

    async fn run(self) -> Result<Removed> {
        tenants::check_layout()?;
        spaces::listen();
        let spaces = match self.tenant {
            Some(tenant) => vec![spaces::get(Some(&tenant), true)?],
            None => spaces::shadow_roots().to_vec(),
        };
        if self.dry_run {
            listing::rehearse_flush(&spaces).await
        } else {
            flush::remove_all(&spaces, "purge").await
        }
    }
}
