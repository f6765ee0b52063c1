//! The adapter for commands whose caller the filter cannot tell: those of an ordinary user's script, of
//! another module and of the primary, and on Redis 7.0 all.
//!
//! Plain commands go untouched. For ours, the filter takes the wrappers off, so that the server sees a
//! command with the right flags. The relay then finds the caller.

use super::call::Errand;
use super::catalogue::{self, Commands};
use super::script::scope;
use super::{argv, effects, handoff, ordinary};
use crate::compat::redis70;
use crate::error::{Error, Result};
use crate::host::{self, Intercepted};
use crate::rewrite::{self, Entry, Kind, Request};
use crate::settings::NEEDS_FILTER;

#[inline(never)]
pub fn intercept(command: &mut Intercepted) {
    let commands = catalogue::current();
    let entry = commands.catalogue.find(command.name().bytes());
    let is_ours = entry.is_some_and(Entry::asks_for_namespace);
    if !is_ours {
        super::metering::charge_nobody();
    }
    if let Some(Entry { spec, inert: true, .. }) = entry
        && spec.is_routine
    {
        return ordinary::check_keys(command, spec, None)
            .unwrap_or_else(|error| handoff::refuse(command, None, &error));
    }
    if !entry.is_some_and(|entry| entry.inert) {
        scope::close_in_place();
    }
    let outcome = match commands.catalogue.request(entry, command) {
        Ok(request) if is_ours && request.start == 0 && redis70::has_wrappers(command) => Ok(()),
        request if is_ours => request.and_then(|request| prepare(command, commands, request)),
        Ok(Request { spec, .. }) => {
            ordinary::check_keys(command, spec, None).and_then(|()| effects::note(command, spec, None))
        }
        Err(_) => Ok(()),
    };
    if let Err(error) = outcome {
        handoff::refuse(command, None, &error);
    }
}

fn prepare(
    command: &mut Intercepted,
    commands: &Commands,
    Request { spec, start, route }: Request<'static>,
) -> Result<()> {
    let wrappers = route.read(command).to_bytes();
    argv::unwrap(command, start);
    if !spec.accepts(command.count()) || spec.rule.kind == Kind::Harmless {
        command.replace(0, commands.native_name(spec));
        return effects::note(command, spec, None);
    } else if matches!(spec.rule.kind, Kind::Refused | Kind::Admin) {
        return Err(rewrite::refusal(spec));
    }
    match (spec.uses_data(command.count()), host::knows_callers()) {
        (false, true) => return Err(Error::fixed("ERR this command needs a connection")),
        (false, false) => return Err(NEEDS_FILTER),
        (true, true) => handoff::send(command, None, Errand::Identify(spec, wrappers)),
        (true, false) if start == 0 => {}
        (true, false) => {
            redis70::append_wrappers(command, &wrappers);
            handoff::rename(command, commands, spec, None);
        }
    }
    Ok(())
}
