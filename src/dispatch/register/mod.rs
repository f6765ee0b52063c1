//! Creating the module's commands at load.

mod admin;
mod key_requests;
mod own;
mod twins;
mod usage_line;

pub use key_requests::threads_changed;

use crate::error::Result;
use crate::host::Ctx;
use crate::rewrite::Catalogue;

pub fn all(ctx: Ctx, catalogue: &Catalogue) -> Result<()> {
    let reports_keys = key_requests::allowed()?;
    twins::register(ctx, catalogue, reports_keys)?;
    own::register(ctx, reports_keys)?;
    admin::register(ctx)
}
