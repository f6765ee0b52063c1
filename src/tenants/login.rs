//! `AUTH` and `HELLO`: the registry decides, whatever the ACL holds at the moment.

use super::credential::Credential;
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
    let (secret, now) = (Hash::of(password), host::now_ms());
    let (credential, is_ours) = match user.filter(|&user| user != b"default") {
        // The secret alone must never fall back to an open default user.
        None => (registry::by_secret(secret), is_well_formed(password)),
        Some(user) => match registry::credential(user) {
            // Every credential of a tenant goes by the tenant's name too.
            Some(named) if named.label().is_none() => {
                (Credential::all_of(&named.record).find(|own| own.accepts(secret, now)), true)
            }
            Some(named) => (Some(named), true),
            None => (None, acl::is_projected(user)),
        },
    };
    let Some(credential) = credential else {
        return Ok(if is_ours { Verdict::Denied } else { Verdict::Untouched });
    };
    if !credential.record.may_log_in() || !credential.accepts(secret, now) {
        return Ok(Verdict::Denied);
    }
    connections::admit(client, &credential, secret)?;
    // A slow script lets logins through, and the ACL must not change under it.
    if !Ctx::background().state().contains(State::IN_SCRIPT) {
        acl::prepare_login(&credential);
    }
    Ok(Verdict::As(credential.user()))
}
