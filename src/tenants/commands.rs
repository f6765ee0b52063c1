//! The subcommands of `NS.TENANT`.

use super::commit::change;
use super::record::Credentials;
use super::secret::{Hash, Secret};
use super::{clone, create, delete, describe, export, grant, import, registry};
use crate::commands::{Reader, Subcommand, unknown_option};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Value};
use crate::settings::LONGEST_TTL;
use crate::tasks::{self, Work};

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "create",
        usage: "tenant [NAME text] [ADOPT] [APPID id] [SECRET secret] [HASH sha256] [setting value ...]",
        summary: "Registers a tenant, and shows its secret this once.",
        run: create::create,
    },
    Subcommand {
        name: "register",
        usage: "name [FROM ip] [setting value ...]",
        summary: "Registers a tenant under the next unused id, at a limited rate for each address.",
        run: create::register,
    },
    Subcommand {
        name: "apply",
        usage: "tenant [SECRET secret] [HASH sha256] [NAME text] [ADOPT] [setting value ...]",
        summary: "Makes a tenant so, whatever it was. Needs SECRET or HASH; other settings return to their defaults.",
        run: create::apply,
    },
    Subcommand {
        name: "grant",
        usage: "tenant label [READONLY] [SECRET secret] [HASH sha256]",
        summary: "Gives a tenant a further credential, and shows its secret this once.",
        run: grant::grant,
    },
    Subcommand {
        name: "revoke",
        usage: "tenant label",
        summary: "Ends a granted credential, and closes its connections.",
        run: grant::revoke,
    },
    Subcommand {
        name: "resolve",
        usage: "[BEARER] secret",
        summary: "Returns the tenant that a secret belongs to, or nil.",
        run: resolve,
    },
    Subcommand { name: "get", usage: "tenant-or-app-id", summary: "Returns a tenant's record.", run: get },
    Subcommand { name: "list", usage: "", summary: "Returns the records of all tenants.", run: list },
    Subcommand {
        name: "set",
        usage: "tenant setting value [setting value ...]",
        summary: "Sets MAXMEMORY, MAXKEYS, MAXRATE, MAXCLIENTS, MAXCPU, DEFAULT-TTL or MAX-TTL (0 is no limit); POLICY; or LOGIN, SCRIPTS or SHARED yes|no.",
        run: set,
    },
    Subcommand {
        name: "rotate",
        usage: "tenant [GRACE seconds]",
        summary: "Replaces a tenant's secret.",
        run: rotate,
    },
    Subcommand {
        name: "suspend",
        usage: "tenant",
        summary: "Cuts a tenant off, and keeps its data.",
        run: |ctx, args| set_suspended(ctx, args, true),
    },
    Subcommand {
        name: "resume",
        usage: "tenant",
        summary: "Ends a suspension.",
        run: |ctx, args| set_suspended(ctx, args, false),
    },
    Subcommand {
        name: "delete",
        usage: "tenant [KEEPDATA]",
        summary: "Revokes a tenant, and removes its keys in the background.",
        run: delete::delete,
    },
    Subcommand {
        name: "import",
        usage: "tenant MATCH pattern [STRIP text] [ADD text] [STRIPFIELDS text] [ALL] [DRYRUN]",
        summary: "Moves existing keys into a tenant's namespace.",
        run: import::import,
    },
    Subcommand {
        name: "export",
        usage: "tenant file",
        summary: "Writes a tenant as it is now to a new file in dir, as commands for redis-cli --pipe.",
        run: export::export,
    },
    Subcommand {
        name: "clone",
        usage: "source tenant [NAME text] [APPID id] [SECRET secret] [HASH sha256] [setting value ...]",
        summary: "Registers a tenant with a copy of another's data, and shows its secret this once.",
        run: clone::clone,
    },
];

fn resolve(ctx: Ctx, mut args: Reader) -> Result<()> {
    let words = args.take_redacted(ctx, 2);
    let mut args = Reader(host::Str::as_args(&words));
    if args.0.len() > 1 && (args.0.len() > 2 || args.option().as_deref() != Some("BEARER")) {
        return Err(Error::SYNTAX);
    }
    let header = args.value("the secret")?.trim_ascii();
    let after_scheme =
        header.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
    let secret = after_scheme.map_or(header, |(_, rest)| rest.trim_ascii());
    let found = registry::by_secret(Hash::of(secret))
        .filter(|credential| credential.record.is_tenant() && !credential.record.suspended.value);
    ctx.reply(&found.map_or(Value::Nil, |credential| {
        let mut fields = describe::identity(&credential.record);
        fields.extend(describe::credential(credential.label(), credential.is_read_only()));
        Value::Map(fields)
    }));
    Ok(())
}

fn get(ctx: Ctx, mut args: Reader) -> Result<()> {
    let name = args.value("the tenant")?;
    let record = registry::tenant(name).ok().or_else(|| registry::by_app_id(name));
    ctx.reply(&record.map_or(Value::Nil, |record| describe::whole(&record)));
    Ok(())
}

fn list(ctx: Ctx, _args: Reader) -> Result<()> {
    tasks::reply_when_done(ctx, Work::Reading, async {
        let mut records = Vec::new();
        for record in registry::tenants() {
            records.push(describe::whole(&record));
            tasks::breathe().await;
        }
        Ok(Value::Array(records))
    })
}

fn set(ctx: Ctx, mut args: Reader) -> Result<()> {
    let id = args.value("the tenant")?.to_vec();
    // Read when its turn comes, on top of the settings as they are then.
    let words: Vec<host::Str> = args.0.iter().map(|arg| arg.hold()).collect();
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let committed = change(&id, |record| {
            let (mut settings, mut args) = (record.settings.value, Reader(host::Str::as_args(&words)));
            while let Some(option) = args.option() {
                settings.read(&option, &mut args)?;
            }
            record.settings.set(settings);
            Ok(())
        })
        .await?;
        create::until_measured(&id).await;
        committed.ok()
    })
}

fn rotate(ctx: Ctx, mut args: Reader) -> Result<()> {
    let id = args.value("the tenant")?.to_vec();
    let grace_ms = match args.option().as_deref() {
        None => 0,
        Some("GRACE") => args.number("GRACE", LONGEST_TTL)? as i64 * 1000,
        Some(other) => return Err(unknown_option(other)),
    };
    args.finish()?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let (secret, mut fields) = (Secret::generate()?, Vec::new());
        let committed = change(&id, |record| {
            let previous =
                (grace_ms > 0).then(|| (record.credentials.value.current, host::now_ms() + grace_ms));
            record.credentials.set(Credentials { current: secret.hash(), previous });
            fields = describe::with_secret(record, Some(secret.reveal()));
            Ok(())
        })
        .await?;
        Ok(committed.reply_with(fields))
    })
}

fn set_suspended(ctx: Ctx, mut args: Reader, suspended: bool) -> Result<()> {
    let id = args.value("the tenant")?.to_vec();
    tasks::reply_when_done(ctx, Work::Admin, async move {
        change(&id, |record| {
            record.suspended.set(suspended);
            Ok(())
        })
        .await?
        .ok()
    })
}
