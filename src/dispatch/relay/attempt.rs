//! One try at a relayed data command. It does not wait for keys: a command that would, replies nil.

use super::data::{self, Outcome};
use super::overlay;
use crate::dispatch::call::Call;
use crate::dispatch::world::Setting;
use crate::error::Result;
use crate::host::{Arg, CallFlags, Ctx};
use crate::policy::Moment;
use crate::rewrite::{KeyUse, Keys, Kind, find_keys};
use crate::spaces::flush;

#[inline]
pub fn attempt<'c>(ctx: Ctx<'c>, call: &Call, args: &[Arg]) -> Result<Outcome<'c>> {
    let keys = if call.spec.rule.kind == Kind::Data { find_keys(call.spec, args) } else { Keys::default() };
    if flush::is_pending() {
        keys.keys().for_each(|(index, _)| flush::touch(args[index]));
        if keys.any(KeyUse::PATTERN) {
            flush::finish(&call.space);
        }
    }
    let (db, mut flags) = (ctx.database(), CallFlags::CLIENT_PROTOCOL);
    if call.space.reads_through() {
        return overlay::attempt(ctx, call, args, &keys, flags, &[]);
    } else if keys.any(KeyUse::PATTERN) {
        // The server's own check cannot be used on `SORT`, which it refuses without `~*`.
        data::authorize(db, call, args, &keys, [])?;
    } else {
        flags |= CallFlags::AS_USER;
    }
    data::run(ctx, call, args, &keys, Setting::new(Moment::Relayed, Some(db)), flags)
}
