//! Tells the CPU meter whose command the server is about to run.

use super::call::Call;
use super::label;
use super::session::Session;
use crate::host::{self, Intercepted};
use crate::rewrite::{Kind, Route};
use crate::usage::cpu;

/// For a command that goes to no namespace, such as `PING` or an unknown one. A confined user pays for it too.
#[inline(never)]
pub fn charge_sender(command: &Intercepted, session: &Session) {
    let home = session.is_confined().then(|| session.space(Route::default(), command).ok()).flatten();
    cpu::charge(session.id, home.as_ref().map(|(space, _)| &space.cpu));
}

/// For a command without a session. One from a script is part of that script's time.
#[inline]
pub fn charge_nobody() {
    if !host::script_is_running() {
        cpu::charge(0, None);
    }
}

/// For a command that the relay has identified, where the filter could not.
pub fn charge_late(call: &Call) {
    call.space.view.open();
    if !host::script_is_running() {
        cpu::charge(call.client, Some(&call.space.cpu));
    }
}

/// Runs a command in the relay, which may be in the middle of another namespace's transaction.
#[inline]
pub fn relayed<T>(call: Call, run: impl FnOnce(Call) -> T) -> T {
    let (space, client) = (call.space.clone(), call.client);
    cpu::on_behalf(&space.cpu, || match call.spec.rule.kind {
        Kind::Script | Kind::Answer(_) => {
            label::if_slow(client, &space, call.credential.confined, || run(call))
        }
        _ => run(call),
    })
}
