//! The calls of the script that is running in a namespace.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::run::threshold;
use crate::dispatch::catalogue::{self, Commands};
use crate::dispatch::confine::{self, Call, Origin};
use crate::dispatch::guard::{self, Batch, Edit, Write};
use crate::dispatch::pending::{self, Pending};
use crate::dispatch::{argv, refusal, session};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Global, Intercepted, State, Str};
use crate::rewrite::{Effect, Entry, Flags, Kind, Request, Way};

pub const BUSY: Error = Error::fixed("ERR a script is busy; try again");

struct Scope {
    /// The script's own, with the origin that its calls have.
    call: Call,
    /// The server runs the script as its caller. It may not have started yet, or have ended.
    in_place: bool,
    started: Instant,
    /// `None` once the script has used `SELECT`.
    database: Cell<Option<i32>>,
    /// A client that is known to be no connection.
    fake_client: Cell<Option<u64>>,
}

static SCOPE: Global<RefCell<Option<Rc<Scope>>>> = Global::new();

/// Whether `SCOPE` has one, in the form that costs every command least.
static IS_OPEN: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn has_scope() -> bool {
    IS_OPEN.load(Relaxed)
}

pub fn close() {
    IS_OPEN.store(false, Relaxed);
    SCOPE.get().take();
}

/// The declared keys that do not exist, if they have to be counted.
pub fn missing_keys(call: &Call, count: impl FnOnce() -> usize) -> u64 {
    let counts_keys = call.space.account().is_some_and(|account| account.limits().maxkeys > 0);
    if counts_keys { count() as u64 } else { 0 }
}

fn open(call: &Call, db: i32, missing_keys: u64, in_place: bool) {
    let batch = match &call.origin {
        Origin::Batched(batch) => batch.clone(),
        _ => Rc::new(Batch::declaring(missing_keys)),
    };
    SCOPE.get().replace(Some(Rc::new(Scope {
        call: Call { origin: Origin::Script(batch), ..call.clone() },
        in_place,
        started: Instant::now(),
        database: Cell::new(Some(db)),
        fake_client: Cell::new(None),
    })));
    IS_OPEN.store(true, Relaxed);
}

pub fn open_in_place(call: &Call, db: i32, missing_keys: u64) {
    open(call, db, missing_keys, true);
}

pub fn within<T>(call: &Call, db: i32, missing_keys: u64, script: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            close();
        }
    }
    open(call, db, missing_keys, false);
    let _leave = Leave;
    script()
}

/// Handles a command that arrives while there is a scope. False if no script is running after all,
/// or if it is one that the server takes from other clients when a script is slow.
#[inline]
pub fn intercept(command: &mut Intercepted) -> bool {
    let Some(scope) = SCOPE.get().borrow().clone() else {
        close();
        return false;
    };
    let commands = catalogue::current();
    let entry = commands.catalogue.find(command.name().bytes());
    if scope.in_place && !scope.is_running(command) {
        // Another module may call a command as the server evicts keys, just before the script starts.
        let may_be_ahead = scope.fake_client.get().is_none()
            && entry.is_some_and(|entry| entry.inert)
            && command.client_id().and_then(session::of).is_none();
        if !may_be_ahead {
            close();
        }
        return false;
    }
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
    /// Redis has a client for scripts' calls alone, and any other script would have closed the scope.
    #[inline]
    fn is_running(&self, command: &Intercepted) -> bool {
        (self.fake_client.get() == command.client_id() && !host::quirks().pools_script_clients)
            || Ctx::background().state().contains(State::IN_SCRIPT)
    }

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
        confine::unwrap(command, start);
        let Call { space, login, .. } = &self.call;
        let is_simple = spec.only_key(command.count()).is_some()
            && !(route.shadow || guard::applies(spec, space) || space.reads_through());
        if is_simple {
            argv::add_prefix(command, [1], &space.prefix);
            confine::run_in_place(command, commands, spec, route.explicit);
            return if self.in_place { Ok(()) } else { login.check_command(spec, command.name(), command) };
        }
        let mut call = Call { spec, ..self.call.clone() };
        if route.shadow {
            call.space = crate::spaces::get(call.space.tenant.as_deref(), true)?;
        }
        self.confine_any(command, commands, call, route.explicit)
    }

    #[inline(never)]
    fn confine_any(
        &self,
        command: &mut Intercepted,
        commands: &Commands,
        call: Call,
        explicit: bool,
    ) -> Result<()> {
        let spec = call.spec;
        let plan = confine::rewrite(command, spec, &call.space, &call.login)?;
        confine::run_in_place(command, commands, spec, explicit);
        if !spec.accepts(command.count()) {
            return Ok(());
        }
        let check = |command: &Intercepted| match spec.rule.kind {
            Kind::Answer(_) => Ok(()),
            _ => call.login.check_command(spec, command.name(), command),
        };
        if !self.in_place {
            check(command)?;
        }
        if spec.rule.effect == Some(Effect::Select) {
            self.database.set(None);
        }
        if confine::uses_data(spec, command.count())
            && !(plan.way == Way::InPlace && self.try_in_place(command, &plan.keys, &call)?)
        {
            // The server will check the relay's name alone.
            if self.in_place {
                check(command)?;
            }
            let name = if confine::relays_by_name(spec) {
                Str::new(commands.twin_name(spec).bytes())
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
        if matches!(edit, Edit::AppendDeadline(..)) && host::quirks().pools_script_clients {
            return Ok(false);
        }
        if let Some(usage) = call.spec.only_key(command.count()) {
            let write = Write::of_only_key(command, usage, call, db, edit.wants_state())?;
            return guard::try_in_place(command, &write, edit, None);
        }
        let write = Write::inspect(command, keys, call, db, edit.wants_state())?;
        guard::try_in_place(command, &write, edit, None)
    }
}
