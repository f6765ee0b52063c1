//! Ends a slow script, even one that has written.
//!
//! `SCRIPT KILL` sets one flag, but refuses to after a write. No exported function sets it otherwise,
//! and a Lua hook would miss functions, coroutines and Valkey. So the flag is set here, by hand.

use std::{mem, ptr};

use super::exported::{RawClient, exported, symbol};
use super::peek::{Careful, Memory};
use super::{Ctx, script_is_slow};

/// Flags of the server's `scriptRunCtx`, the same since Redis 7.0.
const TIMED_OUT: u32 = 1 << 3;
const KILLED: u32 = 1 << 4;
const EVAL_MODE: u32 = 1 << 7;

const WORD: usize = size_of::<usize>();

/// Has the script that is past `busy-reply-threshold` end with an error. False if that failed.
pub fn kill_script() -> bool {
    let ask = |command| Ctx::background().call(command, &[b"KILL"]).is_ok();
    let this_frame = 0_usize;
    script_is_slow()
        && (ask(c"SCRIPT")
            || ask(c"FUNCTION")
            || mark_as_killed((&raw const this_frame).expose_provenance()).is_some())
}

/// The flags are in a structure on the stack above `from`, a word or two after the script's caller. No
/// offset is trusted: a place counts only if the server's own getters change their answers with it.
#[inline(never)]
fn mark_as_killed(from: usize) -> Option<()> {
    let (get_caller, is_eval) = exported().scriptGetCaller.zip(exported().scriptIsEval)?;
    // SAFETY: a script is running, which is all that the two assert. The address is only compared.
    let (caller, is_eval) =
        unsafe { (|| mem::transmute::<Option<RawClient>, usize>(get_caller()), || is_eval() != 0) };
    let (memory, real_caller, was_eval) = (Careful::new()?, caller(), is_eval());
    // The dynamic linker notes where the main thread's stack begins. Without that, it ends at a bad address.
    let top = memory.word(symbol(c"__libc_stack_end").addr()).unwrap_or(usize::MAX);
    let mut callers = (from..top - 3 * WORD)
        .step_by(WORD)
        .map_while(|place| Some((place, memory.word(place)?)))
        .filter_map(|(place, word)| (word == real_caller).then_some(place));
    // SAFETY: each place is in a frame of this thread that waits for us, and the last is proven.
    unsafe {
        let caller_at =
            callers.find(|&place| holds_with_flipped(place, 1 << 4, || caller() != real_caller))?;
        let flags_at = [caller_at + WORD, caller_at + 2 * WORD].into_iter().find(|&place| {
            holds_with_flipped(place, TIMED_OUT | EVAL_MODE, || !script_is_slow() && is_eval() != was_eval)
        })?;
        let flags = ptr::with_exposed_provenance_mut::<u32>(flags_at);
        flags.write_volatile(flags.read_volatile() | KILLED);
    }
    Some(())
}

/// # Safety
/// `place` must be writable, and in use by nothing that runs meanwhile but `test`, which must only read it.
unsafe fn holds_with_flipped(place: usize, bits: u32, test: impl FnOnce() -> bool) -> bool {
    let place = ptr::with_exposed_provenance_mut::<u32>(place);
    // SAFETY: the caller vouches for the place, which gets its value back.
    unsafe {
        let value = place.read_volatile();
        place.write_volatile(value ^ bits);
        let holds = test();
        place.write_volatile(value);
        holds
    }
}
