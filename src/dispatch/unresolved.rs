//! Commands whose caller the filter cannot tell: all on Redis 7.0, and on any server those of an
//! ordinary user's script or of another module.
//!
//! Plain commands go untouched. For ours, the filter does what needs no caller: it moves the
//! wrappers into a last argument, the *route*, so that the server sees a command with the right
//! flags. The relay then finds the user and runs the same plan as the filter would.

use std::cell::RefCell;
use std::rc::Rc;

use once_cell::sync::Lazy;

use super::catalogue::{self, Commands};
use super::confine::{self, Call, Origin};
use super::guard::Batch;
use super::login::Login;
use super::{argv, effects, refusal, relay};
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Global, Intercepted, State, Str};
use crate::rewrite::{Args, Entry, Flags, Kind, Request, Route};
use crate::settings::NEEDS_FILTER;

/// Starts a route. Random, so that no value is taken for one. Typing it gains nothing: a route asks
/// for no more than wrappers do.
static MARK: Lazy<String> = Lazy::new(|| format!("ns-route-{:016x}:", fastrand::u64(..)));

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

pub fn has_route(args: &(impl Args + ?Sized)) -> bool {
    args.count() > 1 && args.at(args.count() - 1).starts_with(MARK.as_bytes())
}

#[inline(never)]
pub fn intercept(command: &mut Intercepted, commands: &'static Commands, entry: Option<Entry<'static>>) {
    let is_ours =
        entry.is_some_and(|entry| entry.explicit || matches!(entry.spec.rule.kind, Kind::As | Kind::Shadow));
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
    Request { spec, start, route }: Request,
) -> Result<()> {
    let Route { tenant_at, shadow, explicit } = route;
    let flags = [
        if shadow { b's' } else { b'-' },
        if explicit { b'x' } else { b'-' },
        if tenant_at.is_some() { b't' } else { b'-' },
    ];
    let route = (start > 0 || host::knows_callers())
        .then(|| [MARK.as_bytes(), &flags, tenant_at.map_or(b"", |at| command.at(at))].concat());
    confine::unwrap(command, start);
    if !spec.accepts(command.count()) || spec.rule.kind == Kind::Harmless {
        confine::run_in_place(command, commands, spec, explicit);
        return effects::note(command, spec, None);
    }
    if matches!(spec.rule.kind, Kind::Refused | Kind::Admin) {
        return Err(crate::rewrite::refusal(spec));
    } else if !confine::uses_data(spec, command.count()) {
        return Err(if host::knows_callers() {
            Error::fixed("ERR this command needs a connection of its own")
        } else {
            NEEDS_FILTER
        });
    }
    if let Some(route) = route {
        command.insert(command.count(), Str::new(&route));
        // From 7.2 on `NS.<X>` declares its keys, and the ACL would reject their logical names.
        confine::name_relay(command, commands, spec, !host::knows_callers() && confine::relays_by_name(spec));
    }
    Ok(())
}

/// Runs a command that has reached the relay with logical keys. `command` is `args` without `NS.RELAY`.
pub fn resolve(ctx: Ctx, args: &[Arg], command: &[Arg]) -> Result<()> {
    let by_name = args.len() == command.len();
    let (route, command) = match command.split_last() {
        Some((route, rest)) if has_route(command) => (&route.bytes()[MARK.len()..], rest),
        _ if by_name && !host::knows_callers() => (b"-x-".as_slice(), command),
        _ => return Err(relay::INTERNAL),
    };
    let catalogue = &catalogue::current().catalogue;
    let Request { spec, start, .. } = catalogue.request(catalogue.find(command[0].bytes()), command)?;
    // The server has judged this command by the flags of the relay that it came by.
    let has_right_flags =
        by_name || args[1].bytes().eq_ignore_ascii_case(confine::relay_class(spec).as_bytes());
    let ([shadow, explicit, for_tenant, tenant @ ..], true, 0) = (route, has_right_flags, start) else {
        return Err(relay::INTERNAL);
    };
    if !spec.accepts(command.len()) {
        return Err(spec.wrong_arity());
    }

    let user = ctx.user_name().ok_or(Error::fixed("NOPERM this client has no user, and so no namespace"))?;
    let login = Rc::new(Login::new(user));
    let tenant = (*for_tenant == b't').then(|| Str::new(tenant));
    let space = login.space(tenant.as_ref().map(Str::arg), *shadow == b's', *explicit == b'x')?;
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
