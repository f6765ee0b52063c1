//! Read-through of a large key: it is copied in slices, under another name until it is whole.

use super::data::{Large, Outcome};
use super::names;
use super::overlay::{attempt, deadline_for};
use crate::dispatch::call::Call;
use crate::dispatch::{argv, room};
use crate::error::{Result, error, quoted};
use crate::host::{self, Arg, CallFlags, Ctx, Global, KeyType, State, Str};
use crate::namespace::Aside;
use crate::rewrite::find_keys;
use crate::shadow::readthrough;
use crate::tasks::{self, Turn};
use crate::usage::{Need, Touch, cpu};
use crate::{keyspace, settings, spaces};

/// One large copy at a time: many clients tend to want the same key, and each copy is let in by itself.
static COPYING: Global<Turn> = Global::new();

/// Copies large keys in slices while the client waits, and then runs its command.
pub fn after_copies(ctx: Ctx, call: &Call, args: &[Arg], mut large: Vec<Large>) -> Result<()> {
    let state = ctx.state();
    if state.intersects(State::CANNOT_WAIT) {
        return Err(large[0].refusal());
    }
    let (client, own, args) = (ctx.park(), ctx.database(), argv::owned(args));
    let (call, keys) = (call.clone(), find_keys(call.spec, &args));
    let protocol = if state.contains(State::RESP3) { CallFlags::RESP3 } else { CallFlags::empty() };
    tasks::spawn(cpu::metered(call.space.cpu.clone(), async move {
        let outcome = async {
            let (_turn, mut copied) = (COPYING.get().take().await, Vec::new());
            loop {
                for key in large.drain(..).filter(|_| !client.is_gone()) {
                    copied.extend(copy(&call, &key).await?.then_some(key));
                }
                tasks::until_writable().await?;
                call.space.check_open()?;
                if client.is_gone() {
                    return Ok(Outcome::Parked);
                }
                match attempt(
                    Ctx::on_database(own).expect("the client had selected it"),
                    &call,
                    Str::as_args(&args),
                    &keys,
                    protocol,
                    &copied,
                )? {
                    Outcome::AwaitsCopies(more) => large = more,
                    outcome => return Ok(outcome),
                }
            }
        };
        let outcome: Result<Outcome> = outcome.await;
        client.answer(move |ctx| match &outcome {
            Ok(outcome) => names::reply(ctx, &call, outcome),
            Err(error) => ctx.reply_error(error.line().as_bytes()),
        });
    }));
    Ok(())
}

/// Copies them for a client that is waiting already, and will try again.
pub fn copy_ahead(call: &Call, large: Vec<Large>) {
    let call = call.clone();
    tasks::spawn(cpu::metered(call.space.cpu.clone(), async move {
        let _turn = COPYING.get().take().await;
        for key in large {
            _ = copy(&call, &key).await;
        }
    }));
}

/// False if the test has got a key of that name meanwhile, or has deleted it, or a purge has taken the copy.
async fn copy(call: &Call, large: &Large) -> Result<bool> {
    let ctx = || Ctx::on_database(large.db).expect("it was looked at");
    let behind = || {
        ctx()
            .peek(large.key.arg())
            .is_none()
            .then(|| readthrough::behind(ctx(), &call.space, large.key.arg()))?
    };
    call.space.check_open()?;
    let Some((_, state)) = behind() else { return Ok(false) };
    if state.kind == KeyType::Other {
        return Err(error!(
            "ERR {} is too large to copy, and of a type that cannot be copied in parts; seed it",
            quoted(large.production.bytes())
        ));
    }
    room::admit_copy(call, Need { grows: true, bytes: large.bytes, new_keys: 1, ..Need::default() })?;
    let draft = Str::new(&settings::layout().aside(Aside::Draft, large.key.bytes()));
    let cap = host::now_ms() + call.space.cap() as i64 * 1000;
    tasks::until_writable().await?;
    ctx().write(c"UNLINK", &[draft.bytes()])?;
    spaces::book_aside(large.db, draft.arg());
    let copied = keyspace::copy_in_slices(large.db, large.production.bytes(), draft.bytes(), cap).await;
    tasks::until_writable().await?;
    let is_whole = call.space.check_open().and(match copied {
        _ if host::now_ms() >= cap => {
            Err(error!("ERR copying {} took longer than the shadow's TTL", quoted(large.production.bytes())))
        }
        Err(error) if error == keyspace::COPY_REMOVED => Ok(false),
        copied => copied.map(|()| ctx().peek(draft.arg()).is_some()),
    });
    let Some((_, state)) = behind().filter(|_| matches!(is_whole, Ok(true))) else {
        ctx().write(c"UNLINK", &[draft.bytes()])?;
        return is_whole.map(|_| false);
    };
    ctx().write(c"RENAME", &[draft.bytes(), large.key.bytes()])?;
    ctx().expire_at(large.key.arg(), deadline_for(call, state));
    call.space.touch(large.db, (large.key.arg(), large.key.bytes()), Touch::UNKNOWN, || None);
    Ok(true)
}
