//! The connections of the registry's logins: counting them, and cutting them off.

use std::cell::RefCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::record::Record;
use super::secret::Hash;
use super::{acl, registry};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global, User};
use crate::namespace::{Role, shadow_login};
use crate::usage;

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

pub fn client_count(login: &[u8]) -> u64 {
    if host::knows_callers() && registry::live(login).is_some() {
        return CONNECTIONS
            .get()
            .secrets_by_login
            .borrow()
            .get(login)
            .map_or(0, |clients| clients.len() as u64);
    }
    let Ok(list) = Ctx::background().call(c"CLIENT", &[b"LIST"]) else { return 0 };
    memchr::memmem::find_iter(list.get().bytes(), &[b" user=", login, b" "].concat()).count() as u64
}

/// Counts a client that has shown a good secret, unless the tenant has its fill.
pub fn admit(client: Option<u64>, record: &Record, secret: Hash) -> Result<()> {
    let (connections, login) = (CONNECTIONS.get(), record.id.as_bytes());
    let account = match Role::of(login) {
        Role::Plain => usage::books(login).map(|books| books.live),
        Role::Shadow(tenant) => tenant.and_then(usage::books).map(|books| books.shadow),
    };
    let is_counted =
        client.is_some_and(|id| connections.login_of.borrow().get(&id).is_some_and(|own| **own == *login));
    if let Some(account) = account.filter(|account| account.limits().maxclients > 0 && !is_counted)
        && client_count(login) >= account.limits().maxclients
    {
        return account.reject(TOO_MANY);
    }
    if let Some(client) = client {
        forget(client);
        connections.login_of.borrow_mut().insert(client, login.into());
        connections.secrets_by_login.borrow_mut().entry(login.into()).or_default().insert(client, secret);
    }
    Ok(())
}

/// The server says that the client is this user now.
pub fn confirm_login(client: u64, user: &[u8]) {
    let known = CONNECTIONS.get().login_of.borrow().get(&client).map(|login| **login == *user);
    if known == Some(true) {
        return;
    }
    forget(client);
    // It got there by another way than `AUTH`, or a later `AUTH` failed. Its secret is unknown.
    if registry::live(user).is_some() {
        CONNECTIONS.get().login_of.borrow_mut().insert(client, user.into());
        CONNECTIONS
            .get()
            .secrets_by_login
            .borrow_mut()
            .entry(user.into())
            .or_default()
            .insert(client, Hash::default());
    }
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

pub fn on_change(old: Option<&Record>, new: &Record) {
    let now = host::now_ms();
    // A tombstone for a name that we never held must not hit somebody's own ACL user.
    let Some(old) = old.filter(|old| old.is_live_login()) else {
        return if new.is_live_login() {
            close_all(&new.id)
        };
    };
    if !new.may_log_in() || !new.accepts(old.credentials.value.current, now) {
        close_all(&new.id);
    } else if old.secrets(now).any(|secret| !new.accepts(secret, now)) {
        close_outdated(new);
    }
    if new.is_tenant() && (new.suspended.value || !new.is_live_login()) {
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
        let still_applies = |record: &std::rc::Rc<Record>| {
            record.credentials.value.previous.is_some_and(|(_, own)| own == until)
        };
        if let Some(record) = registry::live(id.as_bytes()).filter(still_applies) {
            close_outdated(&record);
            acl::mark_stale(&id);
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
        Ctx::background().close_client(client);
    }
}
