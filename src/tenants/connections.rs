//! The connections of the registry's logins: counting them, and cutting them off.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::credential::Credential;
use super::record::Record;
use super::secret::Hash;
use super::{acl, registry};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global, User};
use crate::namespace::{Role, shadow_login};
use crate::spaces;

const TOO_MANY: Error =
    Error::fixed("ERR max number of clients reached for this tenant; close some, or have MAXCLIENTS raised");

type SecretByClient = HashMap<u64, Hash>;

#[derive(Default)]
struct Connections {
    /// Empty on Redis 7.0, where the filter does not learn who logs in.
    login_of: RefCell<HashMap<u64, Box<[u8]>>>,
    secrets_by_login: RefCell<HashMap<Box<[u8]>, SecretByClient>>,
    /// When each old secret stops working, in Unix milliseconds.
    graces: RefCell<BTreeSet<(i64, String)>>,
}

static CONNECTIONS: Global<Connections> = Global::new();

/// The connections of a user, and of all other credentials of its tenant.
pub fn client_count(user: &[u8]) -> u64 {
    let own = registry::credential(user);
    let users: Vec<Vec<u8>> = match &own {
        Some(own) => Credential::all_of(&own.record).map(|credential| credential.user().into()).collect(),
        None => vec![user.to_vec()],
    };
    if host::knows_callers() && own.is_some() {
        let by_login = CONNECTIONS.get().secrets_by_login.borrow();
        return users
            .iter()
            .filter_map(|user| by_login.get(&**user))
            .map(|clients| clients.len() as u64)
            .sum();
    }
    let Ok(list) = Ctx::background().call(c"CLIENT", &[b"LIST"]) else { return 0 };
    let count = |user: &Vec<u8>| {
        memchr::memmem::find_iter(list.get().bytes(), &[b" user=", &**user, b" "].concat()).count()
    };
    users.iter().map(count).sum::<usize>() as u64
}

/// Counts a client that has shown a good secret, unless the tenant has its fill.
pub fn admit(client: Option<u64>, credential: &Credential, secret: Hash) -> Result<()> {
    let (connections, id) = (CONNECTIONS.get(), credential.record.id.as_bytes());
    let space = match Role::of(id) {
        Role::Plain => spaces::find(id, false),
        Role::Shadow(tenant) => tenant.and_then(|tenant| spaces::find(tenant, true)),
        Role::Run(run) => spaces::in_run(run, None).ok(),
    };
    let counted_as =
        client.and_then(|client| registry::credential(connections.login_of.borrow().get(&client)?));
    let is_counted = counted_as.is_some_and(|earlier| earlier.record.id == credential.record.id);
    if let Some(account) = space
        .as_ref()
        .map(|space| &space.account)
        .filter(|account| account.limits().maxclients > 0 && !is_counted)
        && client_count(id) >= account.limits().maxclients
    {
        return account.reject(TOO_MANY);
    }
    if let Some(client) = client {
        forget(client);
        let user: Box<[u8]> = credential.user().as_bytes().into();
        connections.login_of.borrow_mut().insert(client, user.clone());
        connections.secrets_by_login.borrow_mut().entry(user).or_default().insert(client, secret);
    }
    Ok(())
}

/// The server says that the client is this user now. On an error its command must not run, and it is closed.
pub fn confirm_login(client: u64, user: &[u8]) -> Result<()> {
    if CONNECTIONS.get().login_of.borrow().get(&client).is_some_and(|login| **login == *user) {
        return Ok(());
    }
    let Some(credential) = registry::credential(user) else {
        forget(client);
        return Ok(());
    };
    // It got there by a TLS certificate, or a later `AUTH` failed. Its secret is unknown.
    admit(Some(client), &credential, Hash::default()).inspect_err(|_| {
        host::after(Duration::from_millis(1), move || Ctx::background().close_client(client))
    })
}

pub fn forget(client: u64) {
    let connections = CONNECTIONS.get();
    let Some(login) = connections.login_of.borrow_mut().remove(&client) else { return };
    let mut by_login = connections.secrets_by_login.borrow_mut();
    if by_login.get_mut(&login).is_some_and(|clients| clients.remove(&client).is_some() && clients.is_empty())
    {
        by_login.remove(&login);
    }
}

pub fn on_change(old: Option<&Rc<Record>>, new: &Rc<Record>) {
    let now = host::now_ms();
    let before: Vec<Credential> = old.into_iter().flat_map(Credential::all_of).collect();
    // Whoever was an ACL user of that name until now.
    for added in Credential::all_of(new).filter(|new| before.iter().all(|old| old.label() != new.label())) {
        close_all(&added.user());
    }
    for old in &before {
        let (user, secrets) = (old.user(), old.secrets(now));
        match registry::credential(user.as_bytes()) {
            Some(kept)
                if new.may_log_in()
                    && kept.is_read_only() == old.is_read_only()
                    && kept.accepts(secrets[0], now) =>
            {
                if secrets.iter().any(|&secret| !kept.accepts(secret, now)) {
                    close_outdated(new);
                }
            }
            _ => close_all(&user),
        }
    }
    // A tombstone for a name that we never held must not hit somebody's own ACL user.
    if !before.is_empty() && new.is_tenant() && (new.suspended.value || !new.is_live_login()) {
        close_all(&shadow_login(Some(&new.id)));
    }
}

pub fn schedule_grace(record: &Record) {
    if let Some((_, until)) = record.credentials.value.previous.filter(|&(_, until)| until > host::now_ms()) {
        CONNECTIONS.get().graces.borrow_mut().insert((until, record.id.clone()));
    }
}

pub fn end_graces() {
    let graces = &CONNECTIONS.get().graces;
    let later = graces.borrow_mut().split_off(&(host::now_ms() + 1, String::new()));
    for (until, id) in graces.replace(later) {
        let still_applies =
            |record: &Rc<Record>| record.credentials.value.previous.is_some_and(|(_, own)| own == until);
        if let Some(record) = registry::live(id.as_bytes()).filter(still_applies) {
            close_outdated(&record);
            acl::mark_stale(&record);
        }
    }
}

fn close_all(login: &str) {
    if User::exists(login.as_bytes()) {
        _ = Ctx::background().call(c"CLIENT", &[b"KILL", b"USER", login.as_bytes()]);
    }
}

/// Closes the connections whose secret no longer counts; on Redis 7.0, all.
fn close_outdated(record: &Record) {
    if !host::knows_callers() {
        return close_all(&record.id);
    }
    let clients =
        CONNECTIONS.get().secrets_by_login.borrow().get(record.id.as_bytes()).cloned().unwrap_or_default();
    for (client, _) in clients.into_iter().filter(|&(_, secret)| !record.accepts(secret, host::now_ms())) {
        Ctx::background().kill_client(client);
    }
}
