//! One entry of the registry, and how two versions of it become one. This is a storage format.
//!
//! Credentials, suspension and settings each have their own version. Otherwise a node that had
//! missed a rotation would bring the old secret back with its next change to a limit.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::secret::Hash;
use super::tenant_settings::Settings;
use crate::error::{Result, error, quoted};
use crate::namespace::Role;

/// The record whose suspension is `NS.LOADTEST PAUSE`. No tenant can have this id.
pub const PAUSE_SWITCH: &str = "ns:loadtest";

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
}

/// The time in microseconds, or more if that would not be later.
fn version_after(previous: u64) -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
    now.max(previous.saturating_add(1))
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
}

impl Record {
    /// A new holder of an id, which `before` may have held.
    pub fn new(id: &str, secret: Hash, before: Option<&Self>) -> Self {
        Self {
            id: id.to_owned(),
            born: version_after(before.map_or(0, |before| before.born)),
            credentials: Versioned { version: 0, value: Credentials { current: secret, previous: None } },
            ..Self::default()
        }
    }

    /// The record with nothing left but what tells it from other holders of its id.
    pub fn revoked(&self, life: Life) -> Self {
        Self { id: self.id.clone(), born: self.born, app_id: self.app_id.clone(), life, ..Self::default() }
    }

    /// The same in whatever order, and however often, versions meet.
    pub fn merged(&self, other: &Self) -> Self {
        match (self.born, &self.app_id).cmp(&(other.born, &other.app_id)) {
            std::cmp::Ordering::Greater => self.clone(),
            std::cmp::Ordering::Less => other.clone(),
            _ if self.life.max(other.life) != Life::Live => self.revoked(self.life.max(other.life)),
            _ => Self {
                name: (&self.name).max(&other.name).clone(),
                credentials: (&self.credentials).max(&other.credentials).clone(),
                suspended: (&self.suspended).max(&other.suspended).clone(),
                settings: (&self.settings).max(&other.settings).clone(),
                ..self.clone()
            },
        }
    }

    /// Whether it is a tenant, and not a shadow login or the pause switch.
    pub fn is_tenant(&self) -> bool {
        self.id != PAUSE_SWITCH && Role::of(self.id.as_bytes()) == Role::Plain
    }

    pub fn is_live_login(&self) -> bool {
        self.life == Life::Live && self.id != PAUSE_SWITCH
    }

    pub fn may_log_in(&self) -> bool {
        self.is_live_login() && !self.suspended.value && !self.settings.value.no_login
    }

    /// The hashes of the secrets that count at this time.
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
            Role::Plain => self.id == PAUSE_SWITCH || check_id(self.id.as_bytes()).is_ok(),
        };
        id_is_sound
            && (self.app_id.is_empty() || is_token(self.app_id.as_bytes()))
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
                match random.u8(..8) {
                    0 => next = Record::new("a", Hash::of(&[step]), Some(&next)),
                    1 => next = next.revoked(*random.choice(&[Life::Deleting, Life::Deleted]).unwrap()),
                    _ if next.life != Life::Live => {}
                    2..5 => next.suspended.set(random.bool()),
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
