//! A command's way from the filter to its reply.
//!
//! ```text
//! filter: who is it? -- ordinary user, plain command --> untouched
//!    |
//! confine: rewrite, and ask the guard
//!    |-- in place: NS.SET k v becomes SET acme:k v, and the server runs it
//!    |-- relay:    a command of ours runs it (relay, script) or replies itself (answers)
//!    '-- refusal
//! ```

mod answers;
mod argv;
mod catalogue;
mod confine;
mod connection;
mod cross_database;
mod effects;
mod filter;
mod guard;
mod login;
mod pending;
mod refusal;
mod register;
mod relay;
mod script;
mod session;
mod shortcut;
mod transaction;
mod unresolved;

use std::cell::Cell;

use crate::error::{Error, Result};
use crate::host::{Ctx, Event, Global};
use crate::namespace::Role;
use crate::{settings, tenants};

#[derive(Default)]
pub struct Counters {
    pub in_place: Cell<u64>,
    pub relayed: Cell<u64>,
    pub refused: Cell<u64>,
}

static COUNTERS: Global<Counters> = Global::new();

#[inline]
pub fn counters() -> &'static Counters {
    COUNTERS.get()
}

pub fn load(ctx: Ctx) -> Result<()> {
    let commands = catalogue::load()?;
    register::all(ctx, &commands.catalogue)?;
    script::read_threshold();
    ctx.install_filter::<filter::CommandFilter>();
    Ok(())
}

/// Without the module, a confined user's next command would run on the bare keyspace.
pub fn check_unload() -> Result<()> {
    let users = Ctx::background().call(c"ACL", &[b"USERS"])?;
    let has_shadow_user = users.get().items().any(|user| Role::of(user.bytes()) != Role::Plain);
    if has_shadow_user || tenants::any_logins() || !settings::get().tenant_users.borrow().is_empty() {
        return Err(Error::fixed(
            "ERR users are confined; delete the tenants and shadow logins, and clear ns.tenant-users",
        ));
    }
    if session::all().iter().any(|session| session.has_queued_relays()) {
        return Err(Error::fixed("ERR a transaction holds commands of the module; try again"));
    }
    Ok(())
}

pub fn on_server_event(event: &Event) {
    match *event {
        Event::Disconnected(client) => {
            shortcut::forget(client);
            session::forget(client);
        }
        Event::ModulesChanged => catalogue::outdate(),
        Event::Tick => {
            // The tenants' ACL is about to be made from it.
            catalogue::current();
            // A backend's right to use up a tenant's limits follows its ACL, whose changes have no event.
            shortcut::forget_all();
            script::tick();
        }
        Event::Configured(b"busy-reply-threshold" | b"lua-time-limit") => script::read_threshold(),
        Event::Configured(b"io-threads") => register::threads_changed(),
        Event::Configured(b"ns.module-commands") => tenants::learn_commands(&catalogue::current().catalogue),
        Event::Configured(b"ns.subscribe-prefixing") => login::outdate_all(),
        Event::Configured(b"ns.tenant-users") => {
            login::outdate_all();
            session::close_newly_confined();
        }
        _ => {}
    }
}
