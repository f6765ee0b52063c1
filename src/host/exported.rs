//! Functions of the server that the module API lacks. The servers are linked with their symbols
//! exported, so `dlsym` finds them.
//!
//! This is the one table of them. Each may be missing, and then its feature says so. The server's
//! structures are opaque here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use super::global::Global;

/// The server's `client *`. It is valid only until the server next frees clients.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct RawClient(NonNull<c_void>);

type RawString = *mut redis_module::raw::RedisModuleString;

macro_rules! exported {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Exported {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,)*
        }

        impl Default for Exported {
            fn default() -> Self {
                Self {
                    // SAFETY: every release that has the name has it with this signature.
                    $($name: unsafe {
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>>(
                            symbol(CStr::from_ptr(concat!(stringify!($name), "\0").as_ptr().cast::<c_char>())),
                        )
                    },)*
                }
            }
        }
    };
}

exported! {
    lookupClientByID: fn(u64) -> Option<RawClient>;
    protectClient: fn(RawClient);
    unprotectClient: fn(RawClient);
    queueClientForReprocessing: fn(RawClient);
    isInsideYieldingLongCommand: fn() -> c_int;
    scriptIsRunning: fn() -> c_int;
    scriptIsTimedout: fn() -> c_int;
    scriptIsEval: fn() -> c_int;
    scriptGetCaller: fn() -> Option<RawClient>;
    kvstoreGetDict: fn(*mut c_void, c_int) -> *mut c_void;
    dictPrefetchKeys: fn(*const *mut c_void, *const *const c_void, usize);
    kvstoreGetHashtable: fn(*mut c_void, c_int) -> *mut c_void;
    hashtableIncrementalFindInit: fn(*mut c_void, *mut c_void, *const c_void);
    hashtableIncrementalFindStep: fn(*mut c_void) -> bool;
    hashtableIncrementalFindGetResult: fn(*mut c_void, *mut *mut c_void) -> bool;
    hashtableObjectPrefetchValue: fn(*const c_void);
    asmImportInProgress: fn() -> c_int;
    asmMigrateInProgress: fn() -> c_int;
    clusterCanAccessKeysInSlot: fn(c_int) -> c_int;
    clusterIsAnySlotImporting: fn() -> bool;
    clusterIsAnySlotExporting: fn() -> bool;
    clusterIsSlotImporting: fn(c_int) -> bool;
    zmalloc_used_memory: fn() -> usize;
    freeMemoryGetNotCountedMemory: fn() -> usize;
    lazyfreeGetPendingObjectsCount: fn() -> usize;
    getClientOutputBufferMemoryUsage: fn(RawClient) -> usize;
    freeClientAsync: fn(RawClient);
    mustObeyClient: fn(RawClient) -> c_int;
    enterExecutionUnit: fn(c_int, i64);
    exitExecutionUnit: fn();
    postExecutionUnitOperations: fn();
    propagatePendingCommands: fn();
    afterCommand: fn(RawClient);
    authRequired: fn(RawClient) -> c_int;
    isClientMustHandledByMainThread: fn(RawClient) -> c_int;
    clientCommand: fn(RawClient);
    clientTrackingCommand: fn(RawClient);
    initClientPubSubData: fn(RawClient);
    markClientAsPubSub: fn(RawClient);
    unmarkClientAsPubSub: fn(RawClient);
    addReplyProto: fn(RawClient, *const c_char, usize);
    addReplyPubsubMessage: fn(RawClient, RawString, RawString, RawString);
    addReplyPubsubPatMessage: fn(RawClient, RawString, RawString, RawString);
    updateClientMemUsageAndBucket: fn(RawClient) -> c_int;
    prepareClientToWrite: fn(RawClient) -> c_int;
    subscribeCommand: fn(RawClient);
    unsubscribeCommand: fn(RawClient);
    pubsubUnsubscribeAllChannels: fn(RawClient, c_int) -> c_int;
    serverPubsubSubscriptionCount: fn() -> c_int;
    sendTrackingMessage: fn(RawClient, *const c_char, usize, c_int);
    pubsubPublishMessage: fn(RawString, RawString, c_int) -> c_int;
    pubsubPublishMessageAndPropagateToCluster: fn(RawString, RawString, c_int) -> c_int;
    // Redis has no fifth argument, and the C calling conventions let it go unread.
    alsoPropagate: fn(c_int, *const RawString, c_int, c_int, c_int);
    stringmatchlen: fn(*const c_char, c_int, *const c_char, c_int, c_int) -> c_int;
    keyspaceEventsStringToFlags: fn(*const c_char) -> c_int;
    keyspaceEventsFlagsToString: fn(c_int) -> *mut c_char;
    sdsfree: fn(*mut c_char);
}

static EXPORTED: Global<Exported> = Global::new();

#[inline(always)]
pub(super) fn exported() -> &'static Exported {
    EXPORTED.get()
}

/// The address of a function or variable of the server; null if it has none of that name.
pub(super) fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: a C string, and a handle that is always valid.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The connection with this id.
#[inline]
pub(super) fn client(id: u64) -> Option<RawClient> {
    // SAFETY: the server looks the id up, and gives null for one that it lacks.
    unsafe { exported().lookupClientByID?(id) }
}

/// The bytes that the server's allocator has handed out: `used_memory` of `INFO`, at no cost.
#[inline]
pub fn used_memory() -> Option<u64> {
    // SAFETY: takes no arguments.
    Some(unsafe { exported().zmalloc_used_memory?() } as u64)
}
