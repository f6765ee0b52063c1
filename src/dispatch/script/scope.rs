//! Which namespace the running script is in.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashSet;

use crate::cluster;
use crate::dispatch::call::{Batch, Call, Origin};
use crate::dispatch::room::look;
use crate::error::{Error, Result};
use crate::host::{self, ClientIdentity, Global, Str};
use crate::rewrite::{Args, Keys};
use crate::spaces::Space;
use crate::usage::expiry::{self, Watch};

pub const BUSY: Error = Error::fixed("ERR a script is busy; try again");

pub struct Scope {
    /// The script's own, with the origin that its calls have.
    pub call: Call,
    /// Set if the server runs the script for this connection. It may not have started yet, or have ended.
    pub in_place: Option<ClientIdentity>,
    pub database: Cell<Option<i32>>,
    pub watch: Cell<Option<Watch>>,
    /// By `clock::elapsed`.
    pub started: u64,
    pub is_killed: Cell<bool>,
}

static SCOPE: Global<RefCell<Option<Rc<Scope>>>> = Global::new();

/// The scope of the script that is running now, if it has one.
#[inline]
pub fn running() -> Option<Rc<Scope>> {
    let caller = ClientIdentity::of_script_caller()?;
    SCOPE.get().borrow().clone().filter(|scope| scope.in_place.is_none_or(|own| own == caller))
}

#[inline]
pub fn check_allowed(space: &Space) -> Result<()> {
    if space.limits().no_scripts {
        return Err(Error::fixed("NOPERM this tenant may not run scripts; have SCRIPTS set to yes"));
    }
    Ok(())
}

/// For every command that may start a script outside any namespace.
#[inline]
pub fn close_in_place() {
    if SCOPE.get().borrow().as_ref().is_some_and(|scope| scope.in_place.is_some())
        && !host::script_is_running()
    {
        SCOPE.get().take();
    }
}

/// `logical` has the script with its logical keys.
fn open(
    call: &Call,
    logical: &(impl Args + ?Sized),
    keys: &Keys,
    db: Option<i32>,
    in_place: Option<ClientIdentity>,
) {
    let is_missing = |&(index, _): &(usize, _)| {
        db.and_then(|db| look(db, Str::new(&call.space.prefix.pattern(logical.at(index))).arg())).is_none()
    };
    let batch = match &call.origin {
        Origin::Batched(batch) => batch.clone(),
        _ if call.space.limits().maxkeys == 0 => Rc::default(),
        _ => {
            Rc::new(Batch { missing_keys: keys.keys().filter(is_missing).count() as u64, ..Batch::default() })
        }
    };
    let call = Call { origin: Origin::Script(batch), ..call.clone() };
    SCOPE.get().replace(Some(Rc::new(Scope {
        call,
        in_place,
        database: Cell::new(db),
        watch: Cell::new(None),
        started: host::clock::elapsed(),
        is_killed: Cell::new(false),
    })));
}

/// The registry's logins may declare logical keys, and the server checks each call after its rewrite.
/// Should a script ever run without its scope, that ACL refuses its calls. A cluster would look for the
/// logical keys while a slot migrates.
pub fn may_open_in_place(call: &Call, script: &[u8]) -> bool {
    let ignores_the_acl = match call.spec.name.as_str() {
        "eval" | "eval_ro" => !note_source(script),
        "evalsha" | "evalsha_ro" => !ASKING.get().borrow().may_hold(script),
        _ => false,
    };
    ignores_the_acl
        && call.credential.has_registry_acl()
        && call.route.tenant_at.is_none()
        && !(call.route.shadow || call.in_script() || cluster::in_cluster())
        && host::can_confine_scripts()
}

pub fn open_in_place(call: &Call, logical: &(impl Args + ?Sized), keys: &Keys, db: Option<i32>) {
    let caller = ClientIdentity::of_connection(call.client).expect("a connection has sent it");
    crate::dispatch::label::put_on(call.client, &call.space);
    open(call, logical, keys, db, Some(caller));
}

/// Runs a script that the relay calls.
pub fn within<T>(
    call: &Call,
    logical: &(impl Args + ?Sized),
    keys: &Keys,
    db: i32,
    script: impl FnOnce() -> T,
) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            SCOPE.get().take();
            expiry::catch_up();
        }
    }
    open(call, logical, keys, Some(db), None);
    let _leave = Leave;
    script()
}

/// The SHA-1s of scripts that mention `redis.acl_check_cmd`. That passes no filter, so in place it would
/// judge a logical key by the patterns for stored keys.
#[derive(Default)]
struct Asking(HashSet<String>);

static ASKING: Global<RefCell<Asking>> = Global::new();

impl Asking {
    /// From this many on, all scripts count as such, and only run more slowly.
    const MOST: usize = 10_000;

    fn may_hold(&self, digest: &[u8]) -> bool {
        !self.0.is_empty()
            && (self.0.len() >= Self::MOST
                || self.0.contains(&String::from_utf8_lossy(digest).to_ascii_lowercase()))
    }
}

/// Takes each script that is sent or loaded. Returns whether it asks the ACL.
pub fn note_source(source: &[u8]) -> bool {
    let asks = memchr::memmem::find(source, b"acl_check_cmd").is_some();
    if asks && ASKING.get().borrow().0.len() < Asking::MOST {
        ASKING.get().borrow_mut().0.insert(sha1_smol::Sha1::from(source).digest().to_string());
    }
    asks
}
