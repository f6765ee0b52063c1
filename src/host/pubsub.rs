//! The server's own channels, patterns and classes of key events.

use std::ffi::{CStr, CString, c_char, c_int};

use redis_module::raw::{self, RedisModuleString};

use super::context::Ctx;
use super::entry::guarded;
use super::events::KeyEvents;
use super::exported::exported;
use super::string::Arg;
use super::{listeners, quirks};

/// Whether the server exports all that publishing in a namespace calls.
pub fn can_publish() -> bool {
    let server = exported();
    server.pubsubPublishMessage.is_some()
        && server.pubsubPublishMessageAndPropagateToCluster.is_some()
        && server.alsoPropagate.is_some()
        && server.stringmatchlen.is_some()
}

/// Whether the server itself may have a subscriber of a channel or a pattern.
#[inline]
pub fn has_subscribers() -> bool {
    // SAFETY: takes no arguments.
    exported().serverPubsubSubscriptionCount.is_none_or(|count| unsafe { count() } > 0)
}

/// Sends to the server's own subscribers on this node, and counts them.
#[inline]
pub fn publish_here(channel: Arg, message: Arg, sharded: bool) -> u64 {
    // SAFETY: live strings.
    exported()
        .pubsubPublishMessage
        .map_or(0, |publish| unsafe { publish(channel.raw(), message.raw(), sharded.into()) as u64 })
}

/// The same, and to those on the other nodes of a cluster.
pub fn publish_everywhere(channel: Arg, message: Arg, sharded: bool) -> u64 {
    let publish = exported().pubsubPublishMessageAndPropagateToCluster;
    // SAFETY: live strings.
    publish.map_or(0, |publish| unsafe { publish(channel.raw(), message.raw(), sharded.into()) as u64 })
}

/// Sends a command to the replicas when the running one is done. Unlike the module API, this counts
/// as no change, so that messages cause no saves. In a pause, when the server would abort, it does nothing.
#[inline]
pub fn pass_to_replicas(command: &[Arg]) {
    const ANY_DATABASE: c_int = -1;
    const REPLICAS: c_int = 2;
    const NO_SLOT: c_int = -1;
    if let Some(propagate) = exported().alsoPropagate.filter(|_| !super::is_paused()) {
        // SAFETY: an array of live strings, which the server copies. Only Valkey reads the slot.
        unsafe { propagate(ANY_DATABASE, command.as_ptr().cast(), command.len() as c_int, REPLICAS, NO_SLOT) }
    }
}

/// Whether `PSUBSCRIBE` of this server would match the channel.
#[inline]
pub fn pattern_matches(pattern: Arg, channel: &[u8]) -> bool {
    let pattern = pattern.bytes();
    let lengths = c_int::try_from(pattern.len()).ok().zip(c_int::try_from(channel.len()).ok());
    // SAFETY: two buffers with their lengths. The server may read the byte after a pattern, where each
    // of its strings has a NUL.
    lengths.zip(exported().stringmatchlen).is_some_and(|((pattern_len, channel_len), matches)| unsafe {
        matches(pattern.as_ptr().cast(), pattern_len, channel.as_ptr().cast(), channel_len, 0) != 0
    })
}

impl KeyEvents {
    /// From the letters of `notify-keyspace-events`; `None` if the server does not know one.
    pub fn from_letters(letters: &[u8]) -> Option<Self> {
        let letters = CString::new(letters).ok()?;
        // SAFETY: a C string that the server only reads.
        let bits = unsafe { exported().keyspaceEventsStringToFlags?(letters.as_ptr()) };
        (bits >= 0).then(|| Self::from_bits_retain(bits))
    }

    /// As `CONFIG GET` shows them.
    pub fn letters(self) -> Option<Vec<u8>> {
        let (write, free) = exported().keyspaceEventsFlagsToString.zip(exported().sdsfree)?;
        // SAFETY: the server returns a new string of its own kind, which ends in a NUL.
        unsafe {
            let text = write(self.bits());
            let letters = CStr::from_ptr(text).to_bytes().to_vec();
            free(text);
            Some(letters)
        }
    }
}

pub trait FieldListener {
    /// Runs in the middle of a command, so it must not write.
    fn on_field_event(ctx: Ctx, class: KeyEvents, event: &[u8], key: Arg, fields: &[Arg]);
}

/// Listens to the events that name fields of a key, on a server that has those.
pub fn listen_to_fields<L: FieldListener + 'static>(classes: KeyEvents) {
    type Key = *mut RedisModuleString;
    type Callback = extern "C" fn(*mut raw::RedisModuleCtx, c_int, *const c_char, Key, *mut Key, c_int);
    type Subscribe = unsafe extern "C" fn(*mut raw::RedisModuleCtx, c_int, c_int, Callback) -> c_int;

    extern "C" fn enter<L: FieldListener>(
        ctx: *mut raw::RedisModuleCtx,
        class: c_int,
        event: *const c_char,
        key: Key,
        fields: *mut Key,
        count: c_int,
    ) {
        if fields.is_null() || count <= 0 {
            return;
        }
        // SAFETY: the context, the C string, the key and the fields live until we return.
        guarded(|| unsafe {
            let (class, event) = (KeyEvents::from_bits_retain(class), CStr::from_ptr(event).to_bytes());
            L::on_field_event(Ctx::from_raw(ctx), class, event, Arg::from_raw(key), Arg::slice(fields, count))
        });
    }
    let function = quirks::newer_api(c"RedisModule_SubscribeToKeyspaceEventsWithSubkeys");
    // SAFETY: null, or a function with this signature.
    let Some(subscribe) =
        (unsafe { std::mem::transmute::<*mut std::ffi::c_void, Option<Subscribe>>(function) })
    else {
        return;
    };
    listeners::subscribe(move || {
        // SAFETY: a live context; the server drops the subscription when the module goes.
        unsafe { subscribe(Ctx::background().raw(), classes.bits(), 0, enter::<L>) };
    });
}
