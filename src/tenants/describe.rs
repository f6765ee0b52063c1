//! Records as replies show them.

use super::record::Record;
use super::tenant_settings::Settings;
use crate::commands::yes_or_no;
use crate::host::Value;
use crate::settings;

type Fields = Vec<(&'static str, Value)>;

pub fn identity(record: &Record) -> Fields {
    vec![
        ("tenant_id", record.id.as_str().into()),
        ("app_id", record.app_id.as_str().into()),
        ("name", record.name.as_str().into()),
        ("created_at", (record.born / 1_000_000).into()),
    ]
}

/// The one reply that shows a secret; nil for one that was given by its hash.
pub fn with_secret(record: &Record, secret: Option<&str>) -> Fields {
    let mut fields = identity(record);
    fields.insert(2, ("app_secret", secret.into()));
    fields
}

/// A tenant's own credential has no label.
pub fn credential(label: Option<&str>, read_only: bool) -> Fields {
    vec![("credential", label.into()), ("readonly", read_only.into())]
}

pub fn whole(record: &Record) -> Value {
    let Settings { limits, no_login, .. } = record.settings.value;
    let prefix = settings::layout().tenant(record.id.as_bytes()).ok();
    let mut fields = identity(record);
    fields.push(("prefix", prefix.as_ref().map(|prefix| prefix.bytes()).into()));
    fields.push(("state", if record.suspended.value { "suspended" } else { "active" }.into()));
    fields.push(("login", yes_or_no(!no_login).into()));
    fields.extend(limits.fields().map(|(name, value)| (name, value.into())));
    fields.extend(limits.choices().map(|(name, value)| (name, value.into())));
    let labels = |only_read_only: bool| {
        let granted = record.granted().filter(|(_, grant)| grant.read_only || !only_read_only);
        Value::Array(granted.map(|(label, _)| label.into()).collect())
    };
    fields.extend([("credentials", labels(false)), ("readonly_credentials", labels(true))]);
    Value::Map(fields)
}
