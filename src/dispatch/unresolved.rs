//! Commands whose caller the filter cannot tell: all on Redis 7.0, and on any server those of an
//! ordinary user's script or of another module.
//!
//! Plain commands go untouched. For ours, the filter does what needs no caller: it takes the
//! wrappers off, so that the server sees a command with the right flags. The relay then finds the
//! user and runs the same plan as the filter would. On Redis 7.0 the command may be queued or paused
//! in between, so what the wrappers asked for travels in a last argument, the *route*.

use std::cell::RefCell;
use std::rc::Rc;

use once_cell::sync::Lazy;

use super::catalogue::{self, Commands};
use super::confine::{self, Call, Origin};
use super::guard::Batch;
use super::login::Login;
use super::pending::{self, Pending};
use super::{argv, effects, refusal, relay};
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Global, Intercepted, State, Str};
use crate::rewrite::{self, Args, Entry, Flags, Kind, Request, Route, Spec};
use crate::settings::NEEDS_FILTER;

/// Starts a route. Random, so that no value is taken for one. Typing it gains nothing: a route asks
/// for no more than wrappers do.
static MARK: Lazy<String> = Lazy::new(|| format!("ns-route-{:016x}:", fastrand::u64(..)));

/// A command, and the namespace that it asks for.
pub struct Asked {
    spec: &'static Spec,
    tenant: Option<Str>,
    shadow: bool,
    explicit: bool,
}

impl Asked {
    fn to_route(&self) -> Str {
        let flags = [self.shadow, self.explicit, self.tenant.is_some()].map(|flag| b'0' + u8::from(flag));
        Str::new(&[MARK.as_bytes(), &flags, self.tenant.as_ref().map_or(b"", Str::bytes)].concat())
    }

    fn from_route(spec: &'static Spec, route: &[u8]) -> Option<Self> {
        let (flags, tenant) = route.strip_prefix(MARK.as_bytes())?.split_first_chunk::<3>()?;
        let [shadow, explicit, has_tenant] = flags.map(|flag| flag == b'1');
        Some(Self { spec, tenant: has_tenant.then(|| Str::new(tenant)), shadow, explicit })
    }
}

fn has_route(args: &(impl Args + ?Sized)) -> bool {
    args.count() > 1 && args.at(args.count() - 1).starts_with(MARK.as_bytes())
}

/// On Redis 7.0, the verdict on the transaction that is running.
#[derive(Default)]
struct Running {
    batch: Rc<Batch>,
    refusal: Option<Error>,
}

static TRANSACTION: Global<RefCell<Running>> = Global::new();

pub fn begin_transaction() {
    TRANSACTION.get().take();
}

#[inline(never)]
pub fn intercept(command: &mut Intercepted, commands: &'static Commands, entry: Option<Entry<'static>>) {
    let is_ours = entry.is_some_and(Entry::asks_for_namespace);
    let outcome = match commands.catalogue.request(entry, command) {
        // Redis 7.0 filters a paused command again.
        Ok(request) if is_ours && request.start == 0 && has_route(command) => Ok(()),
        request if is_ours => request.and_then(|request| prepare(command, commands, request)),
        Ok(request) => effects::note(command, request.spec, None),
        Err(_) => Ok(()),
    };
    if let Err(error) = outcome {
        refusal::refuse(command, None, &error);
    }
}

fn prepare(
    command: &mut Intercepted,
    commands: &Commands,
    Request { spec, start, route }: Request<'static>,
) -> Result<()> {
    let Route { tenant_at, shadow, explicit } = route;
    let tenant = tenant_at.map(|at| Str::new(command.at(at)));
    let asked = Asked { spec, tenant, shadow, explicit };
    confine::unwrap(command, start);
    if !spec.accepts(command.count()) || spec.rule.kind == Kind::Harmless {
        confine::run_in_place(command, commands, spec, explicit);
        return effects::note(command, spec, None);
    }
    if matches!(spec.rule.kind, Kind::Refused | Kind::Admin) {
        return Err(rewrite::refusal(spec));
    } else if !confine::uses_data(spec, command.count()) {
        return Err(if host::knows_callers() {
            Error::fixed("ERR this command needs a connection")
        } else {
            NEEDS_FILTER
        });
    }
    if host::knows_callers() {
        // `NS.<X>` declares its keys here, and the ACL would reject their logical names.
        pending::send(command, pending::stand_in(Some(spec)), Pending::Unresolved(asked));
    } else if start > 0 {
        command.insert(command.count(), asked.to_route());
        confine::name_relay(command, commands, spec);
    }
    Ok(())
}

/// On Redis 7.0: runs a command that has reached the relay. `command` is `args` without `NS.RELAY`.
pub fn run_routed(ctx: Ctx, args: &[Arg], command: &[Arg]) -> Result<()> {
    let (route, command) = match command.split_last() {
        _ if host::knows_callers() => return Err(relay::INTERNAL),
        Some((route, rest)) if has_route(command) => (Some(route.bytes()), rest),
        _ => (None, command),
    };
    let catalogue = &catalogue::current().catalogue;
    let entry = command.first().and_then(|name| catalogue.find(name.bytes())).ok_or(relay::INTERNAL)?;
    let Request { spec, start, route: Route { explicit, .. } } = catalogue.request(Some(entry), command)?;
    // The server has judged this command by the flags of the relay that it came by.
    let by_name = args[0].identity() == command[0].identity();
    let has_right_flags = by_name
        || route.is_some() && args[1].bytes().eq_ignore_ascii_case(confine::relay_class(spec).as_bytes());
    let asked = route.map_or(Some(Asked { spec, tenant: None, shadow: false, explicit }), |route| {
        Asked::from_route(spec, route)
    });
    run(ctx, asked.filter(|_| has_right_flags && start == 0).ok_or(relay::INTERNAL)?, command)
}

/// Finds the caller of a command whose keys are still logical, and runs it.
pub fn run(ctx: Ctx, Asked { spec, tenant, shadow, explicit }: Asked, command: &[Arg]) -> Result<()> {
    if !spec.accepts(command.len()) {
        return Err(spec.wrong_arity());
    }
    let user = ctx.user_name().ok_or(Error::fixed("NOPERM this client has no user, and so no namespace"))?;
    let login = Login::recent(user);
    let space = login.space(tenant.as_ref().map(Str::arg), shadow, explicit)?;
    let mut stored = argv::owned(command);
    confine::rewrite(stored.as_mut_slice(), spec, &space, &login)?;

    let is_write = spec.flags.contains(Flags::WRITE) || spec.rule.kind == Kind::Script;
    let in_transaction = is_write
        && space.is_guarded()
        && !host::knows_callers()
        && ctx.state().contains(State::IN_TRANSACTION);
    if !in_transaction {
        return relay::execute(
            ctx,
            Call { spec, space, login, origin: Origin::Client },
            Str::as_args(&stored),
        );
    }
    let running = TRANSACTION.get();
    running.borrow().refusal.clone().map_or(Ok(()), Err)?;
    let origin = Origin::Batched(running.borrow().batch.clone());
    relay::execute(ctx, Call { spec, space, login, origin }, Str::as_args(&stored))
        .inspect_err(|error| running.borrow_mut().refusal = Some(error.clone()))
}
