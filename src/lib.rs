//! A Redis and Valkey module that keeps tenants and load tests in namespaces of their own.
//!
//! This file only wires the parts together. `docs/architecture.md` is the map.

mod channels;
mod cluster;
mod commands;
mod compat;
mod dispatch;
mod error;
mod host;
mod keyspace;
mod metrics;
mod namespace;
mod policy;
mod rewrite;
mod settings;
mod shadow;
mod spaces;
mod tasks;
mod tenants;
mod usage;

#[cfg(fuzzing)]
pub use {channels::envelope::Envelope, rewrite::fixture, tenants::parse_registry};

use error::{Error, Result};
use host::{Ctx, Event};

host::entry::export!(load, unload);

fn load(ctx: Ctx) -> Result<()> {
    settings::load(ctx)?;
    compat::valkey::load(ctx);
    tenants::load()?;
    shadow::load();
    channels::load(shadow::readthrough::covers);
    dispatch::load(ctx)?;
    ctx.provide_info::<metrics::Metrics>();
    ctx.listen_to_server(on_server_event);
    if cluster::in_cluster() {
        cluster::listen(ctx);
    }
    Ok(())
}

fn unload() -> Result<()> {
    if cluster::in_cluster() {
        return Err(Error::fixed(
            "ERR the server would keep calling it for cluster messages; restart the node without it",
        ));
    }
    dispatch::check_unload()?;
    channels::unload();
    tenants::unload();
    Ok(())
}

fn on_server_event(event: Event) {
    compat::valkey::on_server_event(&event);
    spaces::on_server_event(&event);
    dispatch::on_server_event(&event);
    tenants::on_server_event(&event);
    shadow::on_server_event(&event);
    channels::on_server_event(&event);
    tasks::on_server_event(&event);
    usage::cpu::on_server_event(&event);
}
