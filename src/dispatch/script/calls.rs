//! The adapter for the calls of a script that runs in a namespace.

use super::scope::Scope;
use crate::dispatch::call::Call;
use crate::dispatch::catalogue::{self, Commands};
use crate::dispatch::pipeline::{self, Sender};
use crate::dispatch::world::Setting;
use crate::dispatch::{argv, handoff, routine};
use crate::error::{Error, Result};
use crate::host::{Intercepted, Str};
use crate::policy::Moment;
use crate::rewrite::{Args, Effect, Entry, Flags, Request, Route};
use crate::spaces;
use crate::usage::expiry;

#[inline(always)]
pub fn intercept(command: &mut Intercepted, scope: &Scope) {
    expiry::catch_up();
    let commands = catalogue::current();
    let entry = commands.catalogue.find(command.name().bytes());
    if let Some(Entry { spec, explicit, .. }) = entry {
        let request = Request { spec, start: 0, route: Route { explicit, ..Route::default() } };
        let outcome = super::deadline::check(scope).map_or_else(
            |overdue| Some(Err(overdue)),
            |()| routine::from_script(command, commands, &scope.call, request, || sender(scope)),
        );
        if let Some(outcome) = outcome {
            return outcome.unwrap_or_else(|error| handoff::refuse(command, None, &error));
        }
    }
    the_long_way(command, scope, commands, entry);
}

fn sender(scope: &Scope) -> Sender<'_> {
    let setting = Setting::new(Moment::Next, scope.database.get());
    Sender { setting, session: None, watch: &scope.watch, unchecked: scope.in_place.is_none() }
}

#[inline(never)]
fn the_long_way(
    command: &mut Intercepted,
    scope: &Scope,
    commands: &'static Commands,
    entry: Option<Entry<'static>>,
) {
    // What the server would reject becomes a harmless command that it rejects in the same words.
    let outcome = match commands.catalogue.request(entry, command) {
        Err(_) if entry.is_some_and(|container| !container.is_wrapper()) && !command.at(1).contains(&0) => {
            return (2..command.count()).rev().for_each(|index| command.remove(index));
        }
        Err(_) if !entry.is_some_and(Entry::is_wrapper) => {
            return handoff::reduce_to(command, Str::new(b"ns.unknown"));
        }
        Ok(Request { spec, start, .. })
            if spec.flags.contains(Flags::NOSCRIPT) && spec.accepts(command.count() - start) =>
        {
            return handoff::reduce_to(command, Str::new(b"multi"));
        }
        request => request
            .and_then(|request| serve(command, scope, Call { commands, ..scope.call.clone() }, request)),
    };
    if let Err(error) = outcome {
        handoff::refuse(command, None, &error);
    }
}

#[inline(always)]
fn serve(
    command: &mut Intercepted,
    scope: &Scope,
    mut call: Call,
    Request { spec, start, route }: Request<'static>,
) -> Result<()> {
    super::deadline::check(scope)?;
    if route.names_another() {
        return Err(Error::fixed("NOPERM a script cannot leave its namespace with NS.AS or NS.SHADOW RUN"));
    }
    if route.shadow && !call.space.shadow {
        call.space = spaces::get(call.space.tenant.as_deref(), true)?;
    }
    (call.spec, call.route) = (spec, route);
    argv::unwrap(command, start);
    pipeline::serve(command, call, &sender(scope))?;
    if spec.rule.effect == Some(Effect::Select) && spec.accepts(command.count()) {
        scope.database.update(|db| argv::database(command.at(1)).or(db));
    }
    Ok(())
}
