//! Keeps a tenant that is past its `MAXCPU` from taking the main thread with refused commands instead.
//!
//! A client that tries again at once gets its errors as fast as the server can write them. So past a
//! number of refusals a second, a refusal is held back.

use std::cell::Cell;
use std::time::Duration;

use crate::host::{self, Ctx, Global, State};
use crate::usage::cpu::{self, OVER_CPU};

const LEAST_HOLD: Duration = Duration::from_millis(50);
/// With this, the held clients of all tenants together get a thousand refusals a second at most.
const FOR_EACH_HELD: Duration = Duration::from_millis(1);

static HELD: Global<Cell<u32>> = Global::new();

/// Replies with an error, now or a little later.
pub fn reply_error(ctx: Ctx, line: &[u8]) {
    let must_wait = line == OVER_CPU.line().as_bytes() && cpu::take_flooding();
    if !must_wait || ctx.state().intersects(State::CANNOT_WAIT) {
        return ctx.reply_error(line);
    }
    let (client, held) = (ctx.park(), HELD.get());
    held.update(|held| held + 1);
    host::after(LEAST_HOLD.max(FOR_EACH_HELD * held.get()), move || {
        held.update(|held| held - 1);
        client.answer(|ctx| ctx.reply_error(OVER_CPU.line().as_bytes()));
    });
}
