//! The calls of the script that is running in a namespace.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use super::run::threshold;
use crate::dispatch::catalogue::Commands;
use crate::dispatch::confine::{self, Call, Origin};
use crate::dispatch::guard::{self, Batch, Edit, Write};
use crate::dispatch::pending::{self, Pending};
use crate::dispatch::refusal;
use crate::dispatch::space::Space;
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global, Intercepted};
use crate::rewrite::{Effect, Entry, Flags, Kind, Request, Way};

pub const BUSY: Error = Error::fixed("ERR a script is busy; try again");

struct Scope {
    /// The script's own, with the origin that its calls have.
    call: Call,
    started: Instant,
    /// `None` once the script has used `SELECT`.
    database: Cell<Option<i32>>,
    /// A client that is known to be no connection.
    fake_client: Cell<Option<u64>>,
}

static SCOPE: Global<RefCell<Option<Rc<Scope>>>> = Global::new();

#[inline]
pub fn is_running() -> bool {
    SCOPE.get().borrow().is_some()
}

pub fn within<T>(call: &Call, db: i32, missing_keys: u64, script: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            SCOPE.get().take();
        }
    }
    let batch = match &call.origin {
        Origin::Batched(batch) => batch.clone(),
        _ => Rc::new(Batch::declaring(missing_keys)),
    };
    SCOPE.get().replace(Some(Rc::new(Scope {
        call: Call { origin: Origin::Script(batch), ..call.clone() },
        started: Instant::now(),
        database: Cell::new(Some(db)),
        fake_client: Cell::new(None),
    })));
    let _leave = Leave;
    script()
}

/// Handles a command that arrives while the script runs; false if it is one that the server takes
/// from other clients when a script is slow.
#[inline(never)]
pub fn intercept(
    command: &mut Intercepted,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
) -> bool {
    let Some(scope) = SCOPE.get().borrow().clone() else { return false };
    let request = commands.catalogue.request(entry, command);
    let has_flag = |flags| request.as_ref().is_ok_and(|request| request.spec.flags.intersects(flags));
    let outcome = match scope.is_from_connection(command) {
        None if has_flag(Flags::NOSCRIPT) => return false,
        Some(true) if has_flag(Flags::NOSCRIPT | Flags::ALLOW_BUSY) => return false,
        None if entry.is_some_and(Entry::asks_for_namespace) && scope.started.elapsed() >= threshold() => {
            Err(BUSY)
        }
        // The server will say BUSY to this. Should it be the script's after all, it fails closed.
        Some(true) => Err(BUSY),
        _ => request.and_then(|request| scope.confine(command, commands, request)),
    };
    if let Err(error) = outcome {
        refusal::refuse(command, None, &error);
    }
    true
}

impl Scope {
    /// `None` on Redis 7.0. An id alone does not tell: Valkey's scripts use pooled fake clients,
    /// on which other modules leave the ids of connections.
    #[inline]
    fn is_from_connection(&self, command: &Intercepted) -> Option<bool> {
        let client = command.client_id()?;
        if self.fake_client.get() != Some(client) {
            if Ctx::background().user_of_client(client).is_some() {
                return Some(self.started.elapsed() >= threshold());
            }
            self.fake_client.set(Some(client));
        }
        Some(false)
    }

    #[inline]
    fn confine(
        &self,
        command: &mut Intercepted,
        commands: &'static Commands,
        Request { spec, start, route }: Request<'static>,
    ) -> Result<()> {
        if route.tenant_at.is_some() {
            return Err(Error::fixed("NOPERM a script cannot leave its namespace with NS.AS"));
        }
        let mut call = Call { spec, ..self.call.clone() };
        if route.shadow {
            call.space = Space::get(call.space.tenant.as_deref(), true)?;
        }
        confine::unwrap(command, start);
        let plan = confine::rewrite(command, spec, &call.space, &call.login)?;
        confine::run_in_place(command, commands, spec, route.explicit);
        if !spec.accepts(command.count()) {
            return Ok(());
        }
        if !matches!(spec.rule.kind, Kind::Answer(_)) {
            call.login.check_command(spec, command.arg(0), command)?;
        }
        if spec.rule.effect == Some(Effect::Select) {
            self.database.set(None);
        }
        if confine::uses_data(spec, command.count())
            && !(plan.way == Way::InPlace && self.try_in_place(command, &plan.keys, &call)?)
        {
            let name = if confine::relays_by_name(spec) {
                commands.twin_name(spec)
            } else {
                pending::stand_in(Some(spec))
            };
            pending::send(command, name, Pending::Resolved(call));
        }
        Ok(())
    }

    #[inline]
    fn try_in_place(
        &self,
        command: &mut Intercepted,
        keys: &crate::rewrite::Keys,
        call: &Call,
    ) -> Result<bool> {
        if guard::reads_through(command, keys, &call.space) {
            return Ok(false);
        } else if !guard::applies(call.spec, &call.space) {
            return Ok(true);
        }
        let Some((edit, db)) = guard::edit_for(command, call.spec, &call.space).zip(self.database.get())
        else {
            return Ok(false);
        };
        // A script's arguments must not grow there (see `pending`).
        if matches!(edit, Edit::AppendDeadline(..)) && host::is_valkey() {
            return Ok(false);
        }
        let write = Write::inspect(command, keys, call, db, edit.wants_state())?;
        guard::try_in_place(command, &write, edit, None)
    }
}
