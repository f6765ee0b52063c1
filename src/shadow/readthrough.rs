//! Copy-on-write: a shadow read sees the production key until a shadow write copies it.

use crate::error::Result;
use crate::host::{Arg, CallFlags, Ctx, Str};
use crate::namespace::{Prefix, Stored};
use crate::spaces::Space;
use crate::{settings, tenants};

/// The name of the production key behind a shadow key, if `ns.shadow-readthrough` covers it.
/// `namespace` is the shadow namespace that the command runs in.
fn production_name<'k>(namespace: &Prefix, key: Stored<'k>) -> Option<Stored<'k>> {
    let shadow = settings::layout().shadow();
    let logical = namespace
        .strip(key)
        .filter(|logical| settings::get().shadow_readthrough.borrow().matches(logical.0))?;
    let production = Stored(shadow.strip(key)?.0);
    // From the shadow of the whole server, a name like `acme:k` would reach into a tenant.
    let crosses_over = production.0 == logical.0 && tenants::is_someones(production);
    (!crosses_over).then_some(production)
}

pub fn covers(space: &Space, key: &[u8]) -> bool {
    production_name(&space.prefix, Stored(key)).is_some()
}

/// The production key that shows through, because it exists and the shadow key does not.
pub fn showing_through(ctx: Ctx, space: &Space, key: Arg) -> Option<Str> {
    let production = Str::new(production_name(&space.prefix, Stored(key.bytes()))?.0);
    (ctx.peek(key).is_none() && ctx.peek(production.arg()).is_some()).then_some(production)
}

pub fn copy(ctx: Ctx, production: Arg, key: Arg) -> Result<()> {
    super::COUNTERS.get().copies.update(|count| count + 1);
    ctx.call_with(c"COPY", CallFlags::REPLICATE, &[production, key]).ok().map(drop)
}
