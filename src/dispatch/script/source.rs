//! A script's source stays in the server's cache, and so counts as the memory of its namespace.

use crate::dispatch::argv::Argv;
use crate::dispatch::call::Call;
use crate::dispatch::room::admit;
use crate::error::Result;
use crate::policy::Moment;
use crate::shadow;
use crate::usage::{Need, When};

/// Books the source of a script that the server is about to keep, or refuses it.
#[inline(always)]
pub fn admit_script(call: &Call, args: &(impl Argv + ?Sized), moment: Moment) -> Result<()> {
    if !call.space.counts_memory() || !call.spec.accepts(args.count()) {
        return Ok(());
    }
    match call.spec.name.as_str() {
        "eval" | "eval_ro" => admit_source(call, args, args.at(1), moment),
        "script|load" => admit_source(call, args, args.at(2), moment),
        _ => Ok(()),
    }
}

#[inline(never)]
fn admit_source(call: &Call, args: &(impl Argv + ?Sized), source: &[u8], moment: Moment) -> Result<()> {
    /// Up to here scripts always pass, so that one that deletes runs at the quota.
    const ALLOWANCE: u64 = 64 << 10;
    let (space, bytes) = (&call.space, call.space.cost_of_script(source));
    // One that the server will refuse takes nothing.
    if bytes == 0 || (call.route.tenant_at.is_some() && call.check_acl(0, args).is_err()) {
        return Ok(());
    }
    if space.shadow {
        shadow::admit_script(space, bytes)?;
    }
    if space.account.scripts.get() + bytes > ALLOWANCE.max(space.limits().maxmemory / 32) {
        admit(space, Need { grows: true, bytes, ..Need::default() }, bytes, When::Within)?;
    }
    space.book_script(source, bytes, moment == Moment::Next);
    Ok(())
}
