//! `AUTH` and `HELLO`: the registry decides, whatever the ACL holds at the moment.

use super::secret::{Hash, is_well_formed};
use super::{acl, connections, registry};
use crate::error::Result;
use crate::host::{self, Ctx, State};

pub enum Verdict {
    /// Not a login of ours.
    Untouched,
    /// The server is to log the client in under this name.
    As(String),
    Denied,
}

/// `client` is `None` on Redis 7.0.
pub fn on_auth(client: Option<u64>, user: Option<&[u8]>, password: &[u8]) -> Result<Verdict> {
    let secret = Hash::of(password);
    let (record, is_ours) = match user.filter(|&user| user != b"default") {
        // The secret alone must never fall back to an open default user.
        None => (registry::by_secret(secret), is_well_formed(password)),
        Some(user) => registry::live(user)
            .map_or_else(|| (None, acl::is_projected(user)), |record| (Some(record), true)),
    };
    let Some(record) = record else {
        return Ok(if is_ours { Verdict::Denied } else { Verdict::Untouched });
    };
    if !record.may_log_in() || !record.accepts(secret, host::now_ms()) {
        return Ok(Verdict::Denied);
    }
    connections::admit(client, &record, secret)?;
    // A slow script lets logins through, and the ACL must not change under it.
    if !Ctx::background().state().contains(State::IN_SCRIPT) {
        acl::prepare_login(&record);
    }
    Ok(Verdict::As(record.id.clone()))
}
