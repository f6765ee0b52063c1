//! An ordinary user's plain command: it runs as it is, unless it would store data that a tenant would
//! then see, and lose.

use super::session::Session;
use crate::error::{Result, error, quoted};
use crate::host::{self, Ctx, Intercepted, State};
use crate::namespace::Stored;
use crate::rewrite::{Args, Flags, Growth, Kind, Spec, demand, find_keys};
use crate::{settings, spaces};

/// `session` is `None` where the caller is unknown.
#[inline(always)]
pub fn check_keys(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> Result<()> {
    if spec.flags.contains(Flags::WRITE) { check_write(command, spec, session) } else { Ok(()) }
}

#[inline(never)]
fn check_write(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> Result<()> {
    if spec.rule.kind != Kind::Data || !spec.accepts(command.count()) {
        return Ok(());
    }
    let layout = settings::layout();
    for (index, _) in find_keys(spec, command).keys().filter(|&(_, usage)| spec.stores(usage)) {
        let key = Stored(command.at(index));
        let tenant = layout.name_in(key).and_then(|name| spaces::find(name, false));
        if let Some(space) = tenant.filter(|space| space.is_registered() && !space.limits().shared)
            && space.prefix.strip(key).is_some()
            && is_a_client_s_data(command, spec, session)
        {
            let tenant = String::from_utf8_lossy(space.tenant.as_deref().unwrap_or_default());
            return Err(error!(
                "NOPERM {} belongs to tenant '{tenant}'; send NS.AS {tenant} <command>, or set SHARED yes for it",
                quoted(command.at(index))
            ));
        }
    }
    Ok(())
}

#[cold]
fn is_a_client_s_data(command: &Intercepted, spec: &Spec, session: Option<&Session>) -> bool {
    let only_reads = spec.rule.growth == Growth::BitField && demand(spec, command).extent == 0;
    // Not another module's, nor the primary's, a slot migration's or the AOF's.
    let is_client = session.is_some()
        || ((host::script_is_running() || !host::knows_callers())
            && !Ctx::background().state().intersects(State::REPLICA | State::LOADING));
    is_client && !only_reads
}
