//! A command's way from the filter to its reply. Every command in a namespace takes five steps:
//!
//! ```text
//! identify -> rewrite -> decide -> run -> settle
//! ```
//!
//! `filter` finds the sender, whose adapter (`connection`, `script`, `stranger`) identifies the
//! namespace. `pipeline` does the rest, or hands the command to `relay`, which comes back to it.
//! `routine` is the short way through the same steps.

mod answers;
mod argv;
mod call;
mod catalogue;
mod connection;
mod counters;
mod credential;
mod effects;
mod filter;
mod handoff;
mod label;
mod listening;
mod lookahead;
mod metering;
mod ordinary;
mod pipeline;
mod register;
mod relay;
mod room;
mod routine;
mod script;
mod session;
mod stranger;
mod throttle;
mod top;
mod transaction;
mod world;

pub use counters::counters;

use crate::error::{Error, Result};
use crate::host::{self, Ctx, Event};
use crate::namespace::Role;
use crate::rewrite::parse_integer;
use crate::{settings, spaces, tenants};

pub fn load(ctx: Ctx) -> Result<()> {
    let commands = catalogue::load()?;
    register::all(ctx, &commands.catalogue)?;
    label::read_setting();
    spaces::learn_holdings(session::shadow_holdings);
    script::deadline::load();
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
    // The server would call into unloaded code for a command that is queued, or that a pause has put off.
    let may_hold_command = |line: &[u8]| {
        let field = |name| host::client_field(line, name).unwrap_or_default();
        parse_integer(field("multi")) > Some(0)
            || (field("cmd").starts_with(b"ns.") && field("flags").iter().any(|flag| b"bu".contains(flag)))
    };
    let clients = Ctx::background().call(c"CLIENT", &[b"LIST"])?;
    if clients.get().bytes().split(|&byte| byte == b'\n').any(may_hold_command) {
        return Err(Error::fixed("ERR a transaction or a pause may hold commands of the module; try again"));
    }
    Ok(())
}

pub fn on_server_event(event: &Event) {
    label::on_server_event(event);
    script::deadline::on_server_event(event);
    match *event {
        Event::Disconnected(client) => {
            room::release(client);
            answers::clients::note_closed(client);
            session::forget(client);
        }
        Event::ModulesChanged => catalogue::outdate(),
        Event::Tick => {
            // The tenants' ACL is about to be made from it.
            catalogue::current();
            session::tick();
            script::scope::close_in_place();
        }
        Event::Configured(b"ns.module-commands") => tenants::learn_commands(&catalogue::current().catalogue),
        Event::Configured(b"ns.tenant-users") => {
            credential::outdate_all();
            session::close_newly_confined();
        }
        _ => {}
    }
}
