//! What a decision is made from.

use crate::error::Error;
use crate::host::KeyState;
use crate::rewrite::{Args, Keys, Spec, TtlPolicy};

/// When the command will run, seen from where it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// It is in the filter, and the server runs it next.
    Next,
    /// It is in the filter, and runs at `EXEC`.
    Queued,
    /// It is in the filter, and other commands may run first: there is a pause, or the server is yielding.
    Later,
    /// It is in the filter, and the server may yet reject its caller, who must not use up any limit.
    Unproven,
    /// The relay is about to call it.
    Relayed,
}

/// A command whose keys are stored keys.
pub struct Case<'a, A: Args + ?Sized> {
    pub spec: &'a Spec,
    pub args: &'a A,
    pub keys: &'a Keys,
    pub moment: Moment,
    /// `None` after a `SELECT` that the filter could not see the outcome of.
    pub db: Option<i32>,
    pub in_script: bool,
    pub read_only: bool,
    /// Its caller takes a safety TTL for none.
    pub hides_safety_ttl: bool,
}

/// The namespace, what its keys hold, and the time. Keys are named by their position in the command.
pub trait World {
    /// Whether writes have to be judged.
    fn is_guarded(&self) -> bool;
    fn is_shadow(&self) -> bool;
    fn ttl_policy(&self) -> Option<TtlPolicy>;
    /// A few milliseconds old at most.
    fn now_ms(&self) -> i64;
    fn exact_ms(&self) -> i64;

    fn has_database(&self, db: i32) -> bool;
    fn look(&self, db: i32, index: usize) -> Option<KeyState>;
    fn size(&self, db: i32, index: usize) -> u64;
    /// Why a shadow write must leave this key alone, if it must.
    fn foreign(&self, db: i32, index: usize, state: KeyState) -> Option<Error>;
    /// Whether it makes no difference to the verdict if all of this is new, or replaces what is there.
    fn is_far_from_limits(&self, bytes: u64, keys: u64) -> bool;

    /// Whether the command needs the module for a reason that its rule does not give: read-through,
    /// a fault of the server, or the state of its transaction.
    fn needs_relay(&self) -> bool;
    /// Whether the server can run this script as it was sent.
    fn takes_script(&self) -> bool;
    /// Whether the server rejects this call of a script by itself, in words that the relay would not get.
    fn rejects_call(&self) -> bool;
    fn may_add_arguments(&self) -> bool;
    /// Whether a TTL can be set once the command has run, in the same atomic step.
    fn may_watch(&self) -> bool;
}
