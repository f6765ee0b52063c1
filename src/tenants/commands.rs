//! The subcommands of `NS.TENANT`.

use super::record::{Credentials, Record};
use super::secret::{Hash, Secret};
use super::tenant_settings::Settings;
use super::{Committed, commit, create, delete, import, registry};
use crate::commands::{Reader, Subcommand, unknown_option, yes_or_no};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Value};
use crate::settings::{self, LONGEST_TTL};
use crate::tasks::{self, Work};
use crate::usage;

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "create",
        usage: "tenant [NAME text] [ADOPT] [APPID id] [SECRET secret] [setting value ...]",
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
        usage: "tenant MATCH pattern [STRIP text] [ADD text] [STRIPFIELDS text] [DRYRUN]",
        summary: "Moves existing keys into a tenant's namespace.",
        run: import::import,
    },
];

pub(super) fn identity(record: &Record) -> Vec<(&'static str, Value)> {
    vec![
        ("tenant_id", record.id.as_str().into()),
        ("app_id", record.app_id.as_str().into()),
        ("name", record.name.as_str().into()),
        ("created_at", (record.born / 1_000_000).into()),
    ]
}

fn describe(record: &Record) -> Value {
    let Settings { limits, no_login, .. } = record.settings.value;
    let mut fields = identity(record);
    fields.push((
        "prefix",
        settings::layout().tenant(record.id.as_bytes()).ok().as_ref().map(|prefix| prefix.bytes()).into(),
    ));
    fields.push(("state", if record.suspended.value { "suspended" } else { "active" }.into()));
    fields.push(("login", yes_or_no(!no_login).into()));
    fields.extend(limits.fields().map(|(name, value)| (name, value.into())));
    fields.extend(limits.choices().map(|(name, value)| (name, value.into())));
    Value::Map(fields)
}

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
    let record =
        registry::by_secret(Hash::of(secret)).filter(|record| record.is_tenant() && !record.suspended.value);
    ctx.reply(&record.map_or(Value::Nil, |record| Value::Map(identity(&record))));
    Ok(())
}

fn get(ctx: Ctx, mut args: Reader) -> Result<()> {
    let name = args.value("the tenant")?;
    let record = registry::tenant(name).ok().or_else(|| registry::by_app_id(name));
    ctx.reply(&record.map_or(Value::Nil, |record| describe(&record)));
    Ok(())
}

fn list(ctx: Ctx, _args: Reader) -> Result<()> {
    tasks::reply_when_done(ctx, Work::Reading, async {
        let mut records = Vec::new();
        for record in registry::tenants() {
            records.push(describe(&record));
            tasks::breathe().await;
        }
        Ok(Value::Array(records))
    })
}

async fn change(id: &[u8], edit: impl FnOnce(&mut Record) -> Result<()>) -> Result<Committed> {
    commit(|| {
        let mut record = Record::clone(&*registry::tenant(id)?);
        edit(&mut record).map(|()| vec![record])
    })
    .await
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
        if let Some(books) = usage::books(&id) {
            usage::surveyed(&books.live).await;
        }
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
            fields = identity(record);
            Ok(())
        })
        .await?;
        fields.insert(2, ("app_secret", secret.reveal().into()));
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
