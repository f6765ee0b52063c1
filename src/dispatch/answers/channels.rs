//! The commands for channels, key events and client-side caching, in a namespace that is known.

use crate::channels::{self, Family, tracking};
use crate::dispatch::call::Call;
use crate::dispatch::credential::Credential;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, KeyAccess, Value};
use crate::rewrite::{Kind, Spec};

const NO_AUTH: Error = Error::fixed("NOAUTH Authentication required.");

fn family(spec: &Spec) -> Family {
    match spec.name.as_str() {
        "psubscribe" | "punsubscribe" => Family::Pattern,
        "ssubscribe" | "sunsubscribe" | "spublish" | "pubsub|shardchannels" | "pubsub|shardnumsub" => {
            Family::Shard
        }
        _ => Family::Channel,
    }
}

/// `PUBLISH`, `SUBSCRIBE` and their kin. They come under a name that needs no login and no permission, so
/// that an ACL need grant only the native command, and so they are checked here.
pub fn carry(ctx: Ctx, mut call: Call, args: &[Arg], left_for_server: &[Arg]) -> Result<()> {
    channels::check_supported()?;
    if matches!(call.spec.rule.kind, Kind::Answer(_)) {
        return track(ctx, &call, args, left_for_server);
    }
    let credential = call.credential.clone();
    let user = credential.name.arg();
    if user.bytes() == b"default" && host::must_log_in(call.client) {
        return Err(NO_AUTH);
    }
    let family = family(call.spec);
    if call.spec.rule.kind == Kind::Unsubscribe {
        return channels::unsubscribe(ctx, &call.space, family, &args[1..]);
    }
    call.space.check_open()?;
    if call.spec.rule.kind == Kind::Subscribe {
        return channels::subscribe(ctx, &call.space, user, family, &args[1..]);
    }
    let sharded = family == Family::Shard;
    if credential.read_only {
        return Err(crate::error::Error::fixed("NOPERM this credential is read-only, and cannot publish"));
    } else if !credential.has_registry_acl() {
        channels::check_publish(user, ctx.database(), &[call.native_name().arg(), args[1], args[2]])?;
    }
    call.pay()?;
    ctx.reply(&channels::publish(&call.space, sharded, args[1], args[2])?.into());
    Ok(())
}

/// The `PUBLISH` of an ordinary user, of its script or of the primary, on a namespace's channel.
pub fn publish_from_outside(ctx: Ctx, sharded: bool, args: &[Arg]) -> Result<()> {
    channels::check_supported()?;
    if let Some(user) = ctx.user_name() {
        if host::must_log_in(ctx.client_id()) {
            return Err(NO_AUTH);
        }
        channels::check_publish(
            user.arg(),
            ctx.database(),
            &[host::Str::new(if sharded { b"spublish" } else { b"publish" }).arg(), args[1], args[2]],
        )?;
    }
    ctx.reply(&channels::publish_from_outside(sharded, args[1], args[2])?.into());
    Ok(())
}

pub fn active(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    if args.len() > 3 {
        // In the server's own words.
        return ctx.call_with(c"PUBSUB", host::CallFlags::empty(), &args[1..]).ok().map(drop);
    }
    let names = channels::active_channels(&call.space, family(call.spec), args.get(2).copied())?;
    ctx.reply(&Value::Array(names.into_iter().map(Value::Bulk).collect()));
    Ok(())
}

pub fn subscribers(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    let counts = channels::subscriber_counts(&call.space, family(call.spec), &args[2..])?;
    let pairs = args[2..].iter().zip(counts).flat_map(|(name, count)| [name.bytes().into(), count.into()]);
    ctx.reply(&Value::Array(pairs.collect()));
    Ok(())
}

pub fn patterns(ctx: Ctx, call: &Call) -> Result<()> {
    ctx.reply(&channels::pattern_count(&call.space)?.into());
    Ok(())
}

/// `CONFIG SET notify-keyspace-events`, the one setting that the rewrite lets through.
pub fn choose_events(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    call.credential.check_namespace(ctx.database(), &call.space, KeyAccess::Write)?;
    channels::set_event_letters(&call.space, args[3].bytes())?;
    ctx.reply(&Value::ok());
    Ok(())
}

/// `sent` is what the client has sent, and `native` what the filter has left for the server.
fn track(ctx: Ctx, call: &Call, sent: &[Arg], native: &[Arg]) -> Result<()> {
    call.space.check_open()?;
    // The registry's ACL lacks the native command, whose `BCAST` would tell all keys of a server without the module.
    if !call.credential.registered {
        call.check_acl(ctx.database(), sent)?;
    }
    let words: Vec<&[u8]> = sent[2..].iter().map(|word| word.bytes()).collect();
    let is_own = |target| {
        let other = ctx.user_of_client(target).map(Credential::new);
        other.is_some_and(|other| other.owner == call.credential.owner || call.space.is_home_of(&other.owner))
    };
    tracking::configure(ctx, &call.space, call.credential.name.arg(), &words, is_own, || {
        ctx.run_as_client_tracking(native)
    })
}

pub fn caching(ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
    tracking::caching_reply(call.client, args[2].bytes())?;
    ctx.reply(&Value::ok());
    Ok(())
}

pub fn tracking_info(ctx: Ctx) -> Result<()> {
    tracking::describe(ctx);
    Ok(())
}
