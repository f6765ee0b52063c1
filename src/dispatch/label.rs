//! Shows in the server's slow log whose script it was.
//!
//! Most entries tell by their stored keys. Scripts and keyless commands do not, and all that an entry
//! says of its sender is the address and the client's name. So the name gets a label, such as
//! `worker[ns:acme]`, from just before the server logs the command until anyone could ask for it.

use std::cell::{Cell, RefCell};

use super::catalogue;
use super::session::Session;
use crate::host::{self, Ctx, Event, Global, Intercepted, Str, clock};
use crate::rewrite::Kind;
use crate::spaces::{Space, SpaceId};

struct Label {
    client: u64,
    space: SpaceId,
    own_name: Option<Str>,
    labelled: Str,
}

#[derive(Default)]
struct State {
    is_on: Cell<bool>,
    label: RefCell<Option<Label>>,
    /// `slowlog-log-slower-than` in microseconds; `None` if nothing is logged.
    slower_than: Cell<Option<u64>>,
}

static STATE: Global<State> = Global::new();

/// What a client's name ends in, in an entry of this namespace.
pub fn suffix(space: &Space) -> Vec<u8> {
    // A client's name can hold nothing else, and an ACL user's can.
    let user = space.user().escape_ascii().to_string().replace('[', "\\x5b");
    format!("[ns:{user}]").into_bytes()
}

/// For a script that the server is about to run by itself, and that may turn out slow.
pub fn put_on(client: u64, space: &Space) {
    let state = STATE.get();
    let is_there =
        state.label.borrow().as_ref().is_some_and(|on| (on.client, on.space) == (client, space.id));
    if is_there || state.slower_than.get().is_none() {
        return;
    }
    take_off();
    let own_name = host::client_name(client);
    let labelled = Str::new(&[own_name.as_ref().map_or(&[][..], Str::bytes), &suffix(space)].concat());
    state.is_on.set(host::set_client_name(client, Some(labelled.arg())));
    state.label.replace(Some(Label { client, space: space.id, own_name, labelled }));
}

/// Runs a command in the relay, and labels its client if the server will log it. Nothing could take the label
/// off within a transaction, whose later commands are the namespace's too only if the client `is_confined`.
pub fn if_slow<T>(client: u64, space: &Space, is_confined: bool, command: impl FnOnce() -> T) -> T {
    /// The server's clock runs a little longer than ours.
    const MARGIN_US: u64 = 20;
    let (started, result) = (clock::elapsed(), command());
    let took = (clock::elapsed() - started) / 1000 + MARGIN_US;
    if STATE.get().slower_than.get().is_some_and(|limit| took >= limit)
        && !host::script_is_running()
        && (is_confined || !Ctx::background().state().contains(host::State::IN_TRANSACTION))
    {
        put_on(client, space);
    }
    result
}

/// For every command of a connection.
#[inline(always)]
pub fn before_command(command: &Intercepted, session: Option<&Session>) {
    if STATE.get().is_on.get() {
        keep_or_take_off(command, session);
    }
}

/// It stays on through a pipeline of scripts, and while a slow one keeps the server busy.
#[inline(never)]
fn keep_or_take_off(command: &Intercepted, session: Option<&Session>) {
    let is_its_next_script = session.is_some_and(|session| {
        session.is_confined()
            && STATE.get().label.borrow().as_ref().is_some_and(|label| label.client == session.id)
            && catalogue::current()
                .catalogue
                .find(command.name().bytes())
                .is_some_and(|entry| entry.spec.rule.kind == Kind::Script)
    });
    if !is_its_next_script && !host::script_is_running() {
        take_off();
    }
}

fn take_off() {
    let (was_on, label) = (STATE.get().is_on.take(), STATE.get().label.take());
    let Some(Label { client, own_name, labelled, .. }) = label.filter(|_| was_on) else { return };
    // The rest of a transaction may have renamed it.
    if host::client_name(client).is_some_and(|name| name.arg().identity() == labelled.arg().identity()) {
        host::set_client_name(client, own_name.as_ref().map(Str::arg));
    }
}

pub fn read_setting() {
    STATE.get().slower_than.set(Ctx::background().server_setting(b"slowlog-log-slower-than"));
}

pub fn on_server_event(event: &Event) {
    match event {
        Event::BeforeSleep if STATE.get().is_on.get() => take_off(),
        Event::Configured(b"slowlog-log-slower-than" | b"commandlog-execution-slower-than") => read_setting(),
        _ => {}
    }
}
