//! Projecting the registry into ACL users.
//!
//! `ACL SAVE` and `CONFIG REWRITE` write these users out, and `ACL LOAD` or a restart brings old
//! ones back. Two marks let the registry win. Each user of ours has a password hash that no
//! password has. And one disabled user, the canary, gets a new hash with every change, so an ACL
//! whose canary is not the current one is from another time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;

use super::acl_rules::{SELECTOR_MARK, command_rules};
use super::credential::{BEFORE_LABEL, Credential};
use super::record::Record;
use super::registry;
use super::secret::Hash;
use super::watch::{Calls, Watch};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global, Str, User};
use crate::namespace::{ALERT_CHANNEL, Prefix, Role};
use crate::rewrite::Catalogue;
use crate::{settings, tasks};

const CANARY: &[u8] = b"ns:registry";

#[derive(Default)]
struct Projection {
    /// For those who may write, and for those who may not.
    command_rules: [RefCell<Rc<[Str]>>; 2],
    /// Names whose ACL user may differ from the registry.
    stale: RefCell<BTreeSet<Vec<u8>>>,
    working: Cell<bool>,
    loads: Watch,
    canary: RefCell<Option<String>>,
    /// The rules that we gave to each user that an `ACL SETUSER` has named, whether that ran or not.
    given: RefCell<HashMap<Vec<u8>, Vec<u8>>>,
}

static PROJECTION: Global<Projection> = Global::new();

/// Takes the commands that a login may run, anew when modules or `ns.module-commands` change.
pub fn learn_commands(catalogue: &Catalogue) {
    let mut changed = false;
    for (slot, read_only) in PROJECTION.get().command_rules.iter().zip([false, true]) {
        let rules: Rc<[Str]> =
            command_rules(catalogue, read_only).iter().map(|rule| Str::new(rule.as_bytes())).collect();
        changed |= !slot.replace(rules.clone()).iter().map(Str::bytes).eq(rules.iter().map(Str::bytes));
    }
    if changed {
        mark_all_stale();
    }
}

pub fn mark_stale(record: &Rc<Record>) {
    PROJECTION.get().stale.borrow_mut().extend(Credential::all_of(record).map(|own| own.user().into_bytes()));
}

/// `ACL LOAD` of a file with the current canary, in which our users may have been edited.
pub fn notice_load(calls: &Calls) {
    if PROJECTION.get().loads.saw(calls, &[c"cmdstat_acl|load"]) {
        distrust_users();
    }
}

fn mark_all_stale() {
    registry::all().iter().for_each(mark_stale);
}

fn rules_of(user: &[u8]) -> Vec<u8> {
    User::with(Str::new(user).arg(), User::rules).unwrap_or_default()
}

fn rules_hold(user: &[u8], rule: &str) -> Option<bool> {
    User::with(Str::new(user).arg(), |user| memchr::memmem::find(&user.rules(), rule.as_bytes()).is_some())
}

/// Whether the ACL user of that name was made from a registry.
pub fn is_projected(name: &[u8]) -> bool {
    rules_hold(name, &Hash::default().acl_rule()) == Some(true)
}

/// Takes the user of an `ACL SETUSER`, and returns a rule to go before its own. The selector for
/// scripts has to go, or it would grant again what a `-eval` takes away.
pub fn before_edit_by_hand(name: &[u8]) -> Option<&'static [u8]> {
    registry::credential(name)?;
    PROJECTION.get().given.borrow_mut().entry(name.into()).or_insert_with(|| rules_of(name));
    (rules_hold(name, SELECTOR_MARK) == Some(true)).then_some(b"clearselectors")
}

/// Whether a login of ours has another ACL than the one that it was given.
#[inline]
pub fn is_edited_by_hand(name: &Str) -> bool {
    let given = PROJECTION.get().given.borrow();
    !given.is_empty() && given.get(name.bytes()).is_some_and(|rules| *rules != rules_of(name.bytes()))
}

fn check_canary() {
    let projection = PROJECTION.get();
    let is_current = match &*projection.canary.borrow() {
        Some(rule) => rules_hold(CANARY, rule) == Some(true),
        None => !User::exists(CANARY),
    };
    if !is_current {
        distrust_users();
    }
}

fn distrust_users() {
    mark_all_stale();
    if let Ok(users) = Ctx::background().call(c"ACL", &[b"USERS"]) {
        PROJECTION.get().stale.borrow_mut().extend(users.get().items().map(|user| user.bytes().to_vec()));
    }
    renew_canary();
}

fn renew_canary() {
    let rule = Hash::of(&fastrand::u128(..).to_le_bytes()).acl_rule();
    if Ctx::background().call(c"ACL", &[b"SETUSER", CANARY, b"reset", rule.as_bytes()]).is_ok() {
        PROJECTION.get().canary.replace(Some(rule));
    }
}

/// From the cron, not at load: users made that early clash with those of a rewritten config file.
pub fn tick() {
    let projection = PROJECTION.get();
    check_canary();
    if !projection.stale.borrow().is_empty() && !projection.working.replace(true) {
        tasks::spawn(async {
            while !projection.stale.borrow().is_empty() {
                check_canary();
                while !tasks::slice_is_over() {
                    let Some(name) = projection.stale.borrow_mut().pop_first() else { break };
                    project(&name);
                }
                renew_canary();
                tasks::breathe().await;
            }
            projection.working.set(false);
        });
    }
}

pub fn project_now<'a>(ids: impl Iterator<Item = &'a str>) {
    check_canary();
    for id in ids {
        let (stale, granted) = (&PROJECTION.get().stale, format!("{id}{BEFORE_LABEL}").into_bytes());
        let mut users = vec![id.as_bytes().to_vec()];
        users.extend(
            stale.borrow().range(granted.clone()..).take_while(|user| user.starts_with(&granted)).cloned(),
        );
        for user in users {
            stale.borrow_mut().remove(&user);
            project(&user);
        }
    }
    renew_canary();
}

/// Brings one user up to date just before a client logs in as it.
pub fn prepare_login(credential: &Credential) {
    check_canary();
    let user = credential.user();
    let id = user.as_bytes();
    if !User::exists(id) {
        project(id);
        mark_stale(&credential.record);
    } else if PROJECTION.get().stale.borrow().contains(id) {
        // Taking channels away would close subscribers, perhaps the client whose command this is.
        report(id, set_user(credential, &["resetpass", "resetkeys", "clearselectors", "-@all"]));
    }
}

fn project(name: &[u8]) {
    let outcome = match registry::credential(name) {
        // `reset` grants all channels if `acl-pubsub-default` says so.
        Some(credential) => set_user(&credential, &["reset", "resetchannels"]),
        None if is_projected(name) => Ctx::background().call(c"ACL", &[b"DELUSER", name]).map(drop),
        None => Ok(()),
    };
    report(name, outcome);
    // Stays in the table: an `ACL SETUSER` may be waiting in a transaction.
    if let Some(given) = PROJECTION.get().given.borrow_mut().get_mut(name) {
        *given = rules_of(name);
    }
}

pub fn check_available() -> Result<()> {
    let renamed =
        Error::fixed("ERR logins need the ACL command under its own name; remove its rename-command");
    Ctx::background().call(c"ACL", &[b"HELP"]).map(drop).map_err(|_| renamed)
}

fn report(name: &[u8], outcome: Result<()>) {
    // The error for an unknown command would repeat the hashes among its arguments.
    if let Err(cause) = outcome.or_else(|cause| check_available().and(Err(cause))) {
        host::log_warning(&format!(
            "cannot update the ACL user {}: {}",
            crate::error::quoted(name),
            cause.reason()
        ));
    }
}

/// The one in most use first: the server tries key patterns in order.
fn prefixes(id: &[u8]) -> Result<Vec<Prefix>> {
    let layout = settings::layout();
    Ok(match Role::of(id) {
        Role::Shadow(None) => vec![layout.shadow().clone()],
        Role::Shadow(Some(tenant)) => vec![layout.shadow().around(&layout.tenant(tenant)?)],
        Role::Run(run) => vec![crate::spaces::in_run(run, None)?.prefix.clone()],
        Role::Plain => {
            let own = layout.tenant(id)?;
            vec![own.clone(), layout.shadow().around(&own), layout.runs().around(&own)]
        }
    })
}

fn set_user(credential: &Credential, clearing: &[&str]) -> Result<()> {
    let (record, user, read_only) = (&credential.record, credential.user(), credential.is_read_only());
    let (projection, id) = (PROJECTION.get(), record.id.as_bytes());
    let mut words: Vec<Vec<u8>> =
        ["SETUSER", &user].iter().chain(clearing).map(|word| word.as_bytes().into()).collect();
    words.push(if record.may_log_in() { "on" } else { "off" }.into());
    words.push("sanitize-payload".into());
    words.extend(
        credential
            .secrets(host::now_ms())
            .into_iter()
            .chain([Hash::default()])
            .map(|hash| hash.acl_rule().into()),
    );
    let mut channels: Vec<Vec<u8>> = Vec::new();
    for prefix in prefixes(id)? {
        let keys = [b"~", prefix.bytes(), b"*"].concat();
        if read_only {
            words.push([b"%R", &*keys].concat());
            // The server takes a script's declared keys for written ones. Each of its calls is checked anew.
            let scripts = if host::knows_callers() {
                "+@scripting -function -script"
            } else {
                "+ns.eval +ns.evalsha +ns.fcall"
            };
            words.push(
                format!("({} resetchannels {SELECTOR_MARK} {scripts})", String::from_utf8_lossy(&keys))
                    .into(),
            );
        } else {
            words.push(keys);
        }
        channels.push(prefix.pattern(b"*"));
    }
    channels.extend((!record.is_tenant()).then(|| ALERT_CHANNEL.into()));
    words.extend(channels.iter().map(|channel| [b"&", channel.as_slice()].concat()));

    let words: Vec<Str> = words.iter().map(|word| Str::new(word)).collect();
    let commands = projection.command_rules[usize::from(read_only)].borrow().clone();
    let args = [Str::as_args(&words), Str::as_args(&commands)].concat();
    Ctx::background().call_with(c"ACL", host::CallFlags::empty(), &args).ok().map(drop)
}
