//! One way to log in: a record's own secret, or one that was granted. Each has an ACL user.

use std::rc::Rc;

use super::record::{Grant, Record};
use super::secret::Hash;

/// Between a tenant's id and a label, in the name of an ACL user. Neither can hold it.
pub const BEFORE_LABEL: char = '~';

#[derive(Clone)]
pub struct Credential {
    pub record: Rc<Record>,
    /// `None` for the record's own.
    granted: Option<(String, Grant)>,
}

impl Credential {
    /// The record's own first.
    pub fn all_of(record: &Rc<Record>) -> impl Iterator<Item = Self> {
        let granted = record.granted().map(|(label, grant)| Some((label.to_owned(), grant)));
        let all = [None].into_iter().chain(granted).filter(|_| record.is_live_login());
        all.map(|granted| Self { record: record.clone(), granted })
    }

    pub fn label(&self) -> Option<&str> {
        self.granted.as_ref().map(|(label, _)| label.as_str())
    }

    pub fn is_read_only(&self) -> bool {
        self.granted.as_ref().is_some_and(|(_, grant)| grant.read_only)
    }

    /// The name of its ACL user.
    pub fn user(&self) -> String {
        self.label().map_or_else(|| self.record.id.clone(), |label| granted_user(&self.record.id, label))
    }

    /// The hashes of the secrets that count at this time.
    pub fn secrets(&self, now_ms: i64) -> Vec<Hash> {
        self.granted
            .as_ref()
            .map_or_else(|| self.record.secrets(now_ms).collect(), |(_, grant)| vec![grant.secret])
    }

    pub fn accepts(&self, secret: Hash, now_ms: i64) -> bool {
        self.secrets(now_ms).contains(&secret)
    }
}

pub fn granted_user(tenant: &str, label: &str) -> String {
    format!("{tenant}{BEFORE_LABEL}{label}")
}
