//! The names under which the commands for channels and tracking come to the relay. They declare no keys.

use super::usage_line::metadata;
use crate::channels;
use crate::compat::redis72;
use crate::dispatch::answers;
use crate::dispatch::handoff::{PUBLISH_CARRIER, SUBSCRIBE_CARRIER, TRACKING_CARRIER};
use crate::dispatch::listening::OUTSIDE_CARRIERS;
use crate::dispatch::relay::Relay;
use crate::error::Result;
use crate::host::{self, Arg, Ctx, Handler, Metadata};

pub fn register(ctx: Ctx) -> Result<()> {
    if !host::knows_callers() {
        return Ok(());
    }
    let internal = |flags: &str, categories| {
        let summary = "Internal: the module rewrites commands into this one.";
        metadata(1, "[argument ...]", summary, &format!("allow-loading allow-stale {flags}"), categories)
    };
    let publishing = Metadata {
        arity: 3,
        arguments: Vec::new(),
        ..internal("no-auth pubsub fast may-replicate", "pubsub fast")
    };
    ctx.create_command::<Relay>(PUBLISH_CARRIER, &publishing)?;
    ctx.create_command::<FromOutside<false>>(OUTSIDE_CARRIERS[0], &publishing)?;
    ctx.create_command::<FromOutside<true>>(OUTSIDE_CARRIERS[1], &publishing)?;
    ctx.create_command::<Subscribing>(
        SUBSCRIBE_CARRIER,
        &internal("no-auth pubsub deny-script", "pubsub slow"),
    )?;
    if !host::has_subscribed_mode() {
        ctx.create_command::<redis72::Pong>(redis72::PONG, &internal("no-auth fast", "connection fast"))?;
    }
    ctx.create_command::<Relay>(TRACKING_CARRIER, &internal("deny-script", "connection slow"))
}

struct Subscribing;

impl Handler for Subscribing {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        channels::restore_mode(ctx.client_id());
        Relay::run(ctx, args)
    }
}

struct FromOutside<const SHARDED: bool>;

impl<const SHARDED: bool> Handler for FromOutside<SHARDED> {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        answers::channels::publish_from_outside(ctx, SHARDED, args)
    }
}
