//! Creating the module's commands at load.

mod admin;
mod carriers;
mod own;
mod twins;
mod usage_line;

use crate::error::Result;
use crate::host::Ctx;
use crate::rewrite::Catalogue;

pub fn all(ctx: Ctx, catalogue: &Catalogue) -> Result<()> {
    twins::register(ctx, catalogue)?;
    own::register(ctx)?;
    carriers::register(ctx)?;
    admin::register(ctx)
}
