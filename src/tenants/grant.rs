//! `GRANT` and `REVOKE`: further credentials of a tenant.

use super::commit::change;
use super::credential::granted_user;
use super::record::{Grant, Record, is_token};
use super::secret::Given;
use super::{acl, describe, registry};
use crate::commands::{Reader, unknown_option};
use crate::error::{Error, Result, error, quoted};
use crate::host::{Ctx, Str, User};
use crate::tasks::{self, Work};

const MOST_GRANTS: usize = 100;

fn read_label(args: &mut Reader) -> Result<String> {
    let label = Some(args.text("the label")?).filter(|label| is_token(label.as_bytes()));
    label.map(str::to_owned).ok_or(Error::fixed("ERR a label is 1 to 64 of A-Z a-z 0-9 _ . @ -"))
}

pub fn grant(ctx: Ctx, mut args: Reader) -> Result<()> {
    let (id, label) = (args.value("the tenant")?.to_vec(), read_label(&mut args)?);
    let words = args.take_redacted(ctx, 4);
    let (mut args, mut given, mut read_only) = (Reader(Str::as_args(&words)), None, false);
    while let Some(option) = args.option() {
        match option.as_str() {
            "READONLY" => read_only = true,
            "SECRET" | "HASH" => Given::read(&mut given, &option, &mut args)?,
            _ => return Err(unknown_option(&option)),
        }
    }
    let may_replace = given.is_some();
    let secret = Given::or_generated(given)?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let mut fields = Vec::new();
        let committed = change(&id, |record| {
            fields = describe::with_secret(record, secret.reveal());
            add(record, &label, Grant { secret: secret.hash(), read_only }, may_replace)
        })
        .await?;
        fields.extend(describe::credential(Some(&label), read_only));
        Ok(committed.reply_with(fields))
    })
}

/// With its secret named, a `GRANT` can be repeated at every deploy.
fn add(record: &mut Record, label: &str, grant: Grant, may_replace: bool) -> Result<()> {
    let user = granted_user(&record.id, label);
    match record.grants.get(label).and_then(|old| old.value) {
        Some(old) if old == grant => return Ok(()),
        Some(_) if may_replace => {}
        Some(_) => {
            return Err(error!(
                "ERR the credential '{label}' exists already; REVOKE it, or name its new SECRET"
            ));
        }
        None if record.granted().count() >= MOST_GRANTS => {
            return Err(error!("ERR a tenant can have {MOST_GRANTS} further credentials; REVOKE one"));
        }
        None if User::exists(user.as_bytes()) && !acl::is_projected(user.as_bytes()) => {
            return Err(error!("ERR an ACL user '{user}' exists already; choose another label"));
        }
        None => {}
    }
    if registry::by_secret(grant.secret).is_some_and(|holder| holder.user() != user) {
        return Err(Error::fixed("ERR another tenant or credential has that secret; each needs its own"));
    }
    record.grants.entry(label.to_owned()).or_default().set(Some(grant));
    Ok(())
}

pub fn revoke(ctx: Ctx, mut args: Reader) -> Result<()> {
    let (id, label) = (args.value("the tenant")?.to_vec(), read_label(&mut args)?);
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let unknown =
            error!("ERR tenant {} has no such credential; NS.TENANT GET lists the labels", quoted(&id));
        change(&id, |record| {
            let grant = record.grants.get_mut(&label).ok_or(unknown)?;
            if grant.value.is_some() {
                grant.set(None);
            }
            Ok(())
        })
        .await?
        .ok()
    })
}
