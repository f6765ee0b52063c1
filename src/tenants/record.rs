//! One entry of the registry, and how two versions of it become one. This is a storage format.
//!
//! Credentials, suspension and settings each have their own version. Otherwise a node that had
//! missed a rotation would bring the old secret back with its next change to a limit.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::secret::Hash;
use super::tenant_settings::Settings;
use crate::error::{Result, error, quoted};
use crate::namespace::Role;
use crate::settings::LONGEST_TTL;
use crate::spaces::RunTerms;

/// Starts the ids of records that are no logins. No tenant can have such an id.
const INTERNAL: &str = "ns:";

/// The record whose suspension is `NS.LOADTEST PAUSE`.
pub const PAUSE_SWITCH: &str = "ns:loadtest";

/// The records whose suspension says that an ordinary client has written among the keys of the unnamed
/// shadow, and among those of the runs.
pub const FOREIGN_KEYS: [&str; 2] = ["ns:foreign-keys", "ns:foreign-run-keys"];

/// Start the ids of an `ns.*` setting's record, and of a node's note on its own config file.
pub const SETTING: &str = "ns:setting:";
pub const NOTE: &str = "ns:note:";

pub const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Versioned<T> {
    version: u64,
    pub value: T,
}

impl<T> Versioned<T> {
    pub fn set(&mut self, value: T) {
        *self = Self { version: version_after(self.version), value };
    }

    pub fn at(version: u64, value: T) -> Self {
        Self { version, value }
    }

    /// When it was set, in Unix microseconds.
    pub fn version(&self) -> u64 {
        self.version
    }
}

pub fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

pub fn now_us() -> u64 {
    micros(SystemTime::now())
}

/// The time in microseconds, or more if that would not be later.
fn version_after(previous: u64) -> u64 {
    now_us().max(previous.saturating_add(1))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    #[default]
    Live,
    /// Revoked, and its keys are still being removed.
    Deleting,
    /// Kept as a tombstone, so that an old copy cannot bring it back.
    Deleted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credentials {
    pub current: Hash,
    /// The secret before, and the Unix time in milliseconds at which its grace ends.
    pub previous: Option<(Hash, i64)>,
}

/// A further credential of a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub secret: Hash,
    pub read_only: bool,
}

/// The value that `CONFIG SET` gave an `ns.*` setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Configured {
    #[serde(with = "hex")]
    pub value: Vec<u8>,
    /// What the config file said at the time.
    #[serde(with = "hex")]
    pub in_file: Vec<u8>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The fields that may be missing came with format 2. Each merges so that a copy without it loses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// A tenant's id, or the name of a shadow login.
    pub id: String,
    /// When this holder of the id was created, in microseconds. A later one replaces it whole.
    pub born: u64,
    pub app_id: String,
    pub name: String,
    pub life: Life,
    pub credentials: Versioned<Credentials>,
    pub suspended: Versioned<bool>,
    pub settings: Versioned<Settings>,
    /// The version of `name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renamed: u64,
    /// When the first holder of the id was created, if this one is a successor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_born: u64,
    /// The keys of holders that were born before this time were deleted, or not handed on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys_from: u64,
    /// By label. One that was revoked stays as `None`, so that an old copy cannot bring it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: BTreeMap<String, Versioned<Option<Grant>>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub configured: Versioned<Configured>,
    /// For the login of a named run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<RunTerms>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: Versioned<bool>,
}

impl Record {
    /// A new holder of an id, which `before` may have held.
    pub fn new(id: &str, secret: Hash, before: Option<&Self>) -> Self {
        let born = version_after(before.map_or(0, |before| before.born));
        Self {
            id: id.to_owned(),
            born,
            first_born: before.map_or(0, Self::lineage),
            keys_from: born,
            credentials: Versioned { version: 0, value: Credentials { current: secret, previous: None } },
            ..Self::default()
        }
    }

    /// The record with nothing left but what tells it from other holders of its id.
    pub fn revoked(&self, life: Life) -> Self {
        let Self { born, first_born, keys_from, .. } = *self;
        let keys_from = if life == Life::Deleting { born.saturating_add(1) } else { keys_from };
        Self {
            id: self.id.clone(),
            born,
            first_born,
            keys_from,
            app_id: self.app_id.clone(),
            life,
            ..Self::default()
        }
    }

    /// A stand-in that holds the id while this new record's keys arrive, and has them deleted if it never comes.
    /// It is born just before, and has no app id.
    pub fn reserve(&mut self) -> Self {
        let stand_in = Self { app_id: String::new(), ..self.revoked(Life::Deleting) };
        (self.first_born, self.born, self.keys_from) =
            (self.lineage(), stand_in.keys_from, stand_in.keys_from);
        stand_in
    }

    /// The birth of the holder whose keys are under its prefix.
    pub fn holder(&self) -> u64 {
        if self.life == Life::Deleting && self.app_id.is_empty() { self.keys_from } else { self.born }
    }

    /// A record that only has its suspension to say.
    pub fn switch(id: &str, before: Option<&Self>, on: bool) -> Self {
        let mut switch = before.cloned().unwrap_or_else(|| Self { id: id.to_owned(), ..Self::default() });
        switch.suspended.set(on);
        switch
    }

    /// Such records say nothing of where data lives.
    pub fn is_configuration(&self) -> bool {
        self.id.starts_with(SETTING) || self.id.starts_with(NOTE)
    }

    /// The same for all who held the id one after the other, and different for a namesake from another registry.
    pub fn lineage(&self) -> u64 {
        if self.first_born == 0 { self.born } else { self.first_born }
    }

    pub fn rename(&mut self, name: String) {
        (self.name, self.renamed) = (name, version_after(self.renamed));
    }

    /// The same in whatever order, and however often, versions meet.
    pub fn merged(&self, other: &Self) -> Self {
        match (self.born, &self.app_id).cmp(&(other.born, &other.app_id)) {
            std::cmp::Ordering::Greater => return self.clone(),
            std::cmp::Ordering::Less => return other.clone(),
            std::cmp::Ordering::Equal => {}
        }
        let mut grants = self.grants.clone();
        for (label, theirs) in &other.grants {
            let ours = grants.entry(label.clone()).or_default();
            *ours = theirs.max(ours).clone();
        }
        let (renamed, name) = (self.renamed, &self.name).max((other.renamed, &other.name));
        let merged = Self {
            name: name.clone(),
            renamed,
            first_born: self.first_born.max(other.first_born),
            keys_from: self.keys_from.max(other.keys_from),
            credentials: (&self.credentials).max(&other.credentials).clone(),
            suspended: (&self.suspended).max(&other.suspended).clone(),
            settings: (&self.settings).max(&other.settings).clone(),
            configured: (&self.configured).max(&other.configured).clone(),
            run: (&self.run).max(&other.run).clone(),
            paused: (&self.paused).max(&other.paused).clone(),
            grants,
            ..self.clone()
        };
        match self.life.max(other.life) {
            Life::Live => merged,
            life => Self { keys_from: merged.keys_from, ..merged.revoked(life) },
        }
    }

    /// Whether it is a tenant, and not a shadow login or an internal record.
    pub fn is_tenant(&self) -> bool {
        !self.id.starts_with(INTERNAL) && Role::of(self.id.as_bytes()) == Role::Plain
    }

    pub fn is_live_login(&self) -> bool {
        self.life == Life::Live && !self.id.starts_with(INTERNAL)
    }

    pub fn may_log_in(&self) -> bool {
        self.is_live_login() && !self.suspended.value && !self.settings.value.no_login
    }

    /// The further credentials that have not been revoked, with their labels.
    pub fn granted(&self) -> impl Iterator<Item = (&str, Grant)> {
        self.grants.iter().filter_map(|(label, grant)| Some((label.as_str(), grant.value?)))
    }

    /// The hashes of its own secrets that count at this time.
    pub fn secrets(&self, now_ms: i64) -> impl Iterator<Item = Hash> {
        let Credentials { current, previous } = self.credentials.value;
        let previous = previous.filter(|&(_, until)| now_ms < until).map(|(hash, _)| hash);
        self.is_live_login().then_some([Some(current), previous]).into_iter().flatten().flatten()
    }

    pub fn accepts(&self, secret: Hash, now_ms: i64) -> bool {
        self.secrets(now_ms).any(|own| own == secret)
    }

    /// Whether a record from a file or another node is one that we could have made.
    pub fn is_sound(&self) -> bool {
        let id_is_sound = match Role::of(self.id.as_bytes()) {
            Role::Shadow(None) => true,
            Role::Shadow(Some(tenant)) => is_token(tenant),
            Role::Run(name) => {
                let is_sound = |terms: &RunTerms| {
                    terms.ttl.is_none_or(|ttl| (1..=LONGEST_TTL).contains(&ttl))
                        && terms.maxmemory.is_none_or(|bytes| bytes <= 1 << 56)
                        && terms.tenant.as_ref().is_none_or(|(id, _)| check_id(id.as_bytes()).is_ok())
                };
                is_token(name) && self.run.as_ref().map_or(self.life != Life::Live, is_sound)
            }
            Role::Plain => match self.id.strip_prefix(INTERNAL) {
                Some(rest) => rest.split(':').all(|part| is_token(part.as_bytes())),
                None => check_id(self.id.as_bytes()).is_ok(),
            },
        };
        id_is_sound
            && (self.app_id.is_empty() || is_token(self.app_id.as_bytes()))
            && self.grants.keys().all(|label| is_token(label.as_bytes()))
            && self.name.len() <= LONGEST_NAME
            && self.settings.value.limits.in_range()
    }
}

/// Text that is safe as it is in an ACL rule, a glob and a line of INFO.
pub fn is_token(text: &[u8]) -> bool {
    (1..=64).contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.@-".contains(byte))
}

/// A tenant's id, if it can be one.
pub fn check_id(id: &[u8]) -> Result<&str> {
    match str::from_utf8(id) {
        Ok(_) if id == b"default" || Role::of(id) != Role::Plain => {
            Err(error!("ERR the id {} is reserved; choose another", quoted(id)))
        }
        Ok(text) if is_token(id) => Ok(text),
        _ => Err(error!("ERR a tenant's id is 1 to 64 of A-Z a-z 0-9 _ . @ -, not {}", quoted(id))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_settings_does_not_undo_a_rotation() {
        let original = Record::new("a", Hash::of(b"old"), None);
        let (mut rotated, mut limited) = (original.clone(), original);
        rotated.credentials.set(Credentials { current: Hash::of(b"new"), previous: None });
        let mut settings = Settings::default();
        settings.no_login = true;
        limited.settings.set(settings);
        let merged = limited.merged(&rotated);
        assert!(merged.accepts(Hash::of(b"new"), 0) && !merged.accepts(Hash::of(b"old"), 0));
        assert!(merged.settings.value.no_login);
    }

    #[test]
    fn versions_merge_to_the_same_in_any_order() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let mut versions = vec![Record::new("a", Hash::default(), None)];
            for step in 0..8u8 {
                let mut next = random.choice(&versions).unwrap().clone();
                match random.u8(..12) {
                    0 => next = Record::new("a", Hash::of(&[step]), Some(&next)),
                    1 => next = next.revoked(*random.choice(&[Life::Deleting, Life::Deleted]).unwrap()),
                    _ if next.life != Life::Live => {}
                    2..5 => next.suspended.set(random.bool()),
                    5 => next.rename(step.to_string()),
                    6..9 => {
                        let grant = Grant { secret: Hash::of(&[step]), read_only: random.bool() };
                        let label = random.alphabetic().to_ascii_lowercase().min('c').to_string();
                        next.grants.entry(label).or_default().set(random.bool().then_some(grant));
                    }
                    _ => next.credentials.set(Credentials { current: Hash::of(&[step]), previous: None }),
                }
                versions.push(next);
            }
            let merge_all =
                |versions: &[Record]| versions.iter().fold(versions[0].clone(), |sum, next| sum.merged(next));
            let expected = merge_all(&versions);
            random.shuffle(&mut versions);
            assert_eq!(merge_all(&versions), expected);
        }
    }
}
