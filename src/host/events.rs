//! Server events and keyspace events.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;

use redis_module::raw;

use super::entry::{OK, contained, guarded, pending_callbacks};
use super::{Arg, Ctx, Global, listeners};

pub enum Event<'a> {
    /// `hz` times a second, except while loading or running a script.
    Tick,
    Disconnected(u64),
    /// One database, or all of them.
    Flushed(Option<i32>),
    Swapped(i32, i32),
    /// Each round of the event loop.
    BeforeSleep,
    AfterSleep,
    /// A client that the module had blocked is about to go on.
    Unblocked(u64),
    LoadingStarted,
    /// Whether it succeeded or not.
    LoadingEnded,
    ReplicaAttached,
    ModulesChanged,
    Configured(&'a [u8]),
}

type Listener = fn(Event);

static LISTENER: Global<Cell<Option<Listener>>> = Global::new();

/// As few as will do: the server walks this list each time that it overwrites or removes a key.
const SERVER_EVENTS: [u64; 9] = [
    raw::REDISMODULE_EVENT_EVENTLOOP,
    raw::REDISMODULE_EVENT_CRON_LOOP,
    raw::REDISMODULE_EVENT_CLIENT_CHANGE,
    raw::REDISMODULE_EVENT_FLUSHDB,
    raw::REDISMODULE_EVENT_SWAPDB,
    raw::REDISMODULE_EVENT_LOADING,
    raw::REDISMODULE_EVENT_REPLICA_CHANGE,
    raw::REDISMODULE_EVENT_MODULE_CHANGE,
    raw::REDISMODULE_EVENT_CONFIG,
];

extern "C" fn on_server_event(
    _ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // SAFETY: each event comes with the structure that it is read as, alive until we return.
    guarded(|| unsafe {
        match (event.id, subevent) {
            (raw::REDISMODULE_EVENT_EVENTLOOP, raw::REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP) => {
                tell(Event::BeforeSleep)
            }
            (raw::REDISMODULE_EVENT_EVENTLOOP, _) => tell(Event::AfterSleep),
            (raw::REDISMODULE_EVENT_CRON_LOOP, _) => {
                listeners::start_listeners();
                tell(Event::Tick);
            }
            (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED..) => {
                listeners::start_listeners();
                tell(Event::LoadingEnded);
            }
            (raw::REDISMODULE_EVENT_CLIENT_CHANGE, raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED) => {
                let client = (*data.cast::<raw::RedisModuleClientInfo>()).id;
                super::connection::forget(client);
                tell(Event::Disconnected(client));
            }
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
                let db = (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum;
                tell(Event::Flushed((db >= 0).then_some(db)));
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                let swap = &*data.cast::<raw::RedisModuleSwapDbInfo>();
                tell(Event::Swapped(swap.dbnum_first, swap.dbnum_second));
            }
            (raw::REDISMODULE_EVENT_LOADING, ..=raw::REDISMODULE_SUBEVENT_LOADING_REPL_START) => {
                tell(Event::LoadingStarted)
            }

            (raw::REDISMODULE_EVENT_REPLICA_CHANGE, raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE) => {
                tell(Event::ReplicaAttached)
            }
            (raw::REDISMODULE_EVENT_MODULE_CHANGE, _) => tell(Event::ModulesChanged),
            (raw::REDISMODULE_EVENT_CONFIG, _) => {
                let change = &*data.cast::<raw::RedisModuleConfigChange>();
                for &name in slice::from_raw_parts(change.config_names, change.num_changes as usize) {
                    tell(Event::Configured(CStr::from_ptr(name).to_bytes()));
                }
            }
            _ => {}
        }
    });
}

pub(super) fn tell(event: Event) {
    LISTENER.get().get().inspect(|listener| listener(event));
}

bitflags::bitflags! {
    /// Classes of keyspace events, and the two kinds of channel for them.
    #[derive(Clone, Copy, Default)]
    pub struct KeyEvents: c_int {
        const KEYSPACE_CHANNELS = raw::REDISMODULE_NOTIFY_KEYSPACE;
        const KEYEVENT_CHANNELS = raw::REDISMODULE_NOTIFY_KEYEVENT;
        const GENERIC = raw::REDISMODULE_NOTIFY_GENERIC;
        const EXPIRED = raw::REDISMODULE_NOTIFY_EXPIRED;
        const EVICTED = raw::REDISMODULE_NOTIFY_EVICTED;
        const LOADED = raw::REDISMODULE_NOTIFY_LOADED;
        const NEW = raw::REDISMODULE_NOTIFY_NEW;
        const _ = !0;
    }
}

impl KeyEvents {
    /// The value of `notify-keyspace-events`.
    pub fn configured() -> Self {
        // SAFETY: takes no arguments.
        Self::from_bits_retain(unsafe { api!(RedisModule_GetNotifyKeyspaceEvents)() })
    }
}

pub trait KeyListener {
    /// Runs in the middle of a command, so it must not write.
    fn on_key_event(ctx: Ctx, class: KeyEvents, event: &[u8], key: Arg);
}

type Job = Box<dyn FnOnce(Ctx)>;

impl Ctx<'_> {
    pub fn listen_to_server(self, listener: Listener) {
        LISTENER.get().set(Some(listener));
        for id in SERVER_EVENTS {
            let event = raw::RedisModuleEvent { id, dataver: 1 };
            // SAFETY: a live context; the server drops the subscription when the module goes.
            let status =
                unsafe { api!(RedisModule_SubscribeToServerEvent)(self.raw(), event, Some(on_server_event)) };
            assert_eq!(status, OK, "the server lacks event {id}");
        }
    }

    /// A subscription cannot be ended, and costs every client a little for each such event.
    pub fn listen_to_keys<L: KeyListener + 'static>(self, classes: KeyEvents) {
        extern "C" fn enter<L: KeyListener>(
            ctx: *mut raw::RedisModuleCtx,
            class: c_int,
            event: *const c_char,
            key: *mut raw::RedisModuleString,
        ) -> c_int {
            // SAFETY: the context, the C string and the key live until we return.
            let (ctx, event, key) =
                unsafe { (Ctx::from_raw(ctx), CStr::from_ptr(event), Arg::from_raw(key)) };
            guarded(|| {
                contained(|| L::on_key_event(ctx, KeyEvents::from_bits_retain(class), event.to_bytes(), key));
                listeners::after_event(ctx);
            });
            OK
        }
        listeners::subscribe(move || {
            // SAFETY: a live context; the server drops the subscription when the module goes.
            unsafe {
                api!(RedisModule_SubscribeToKeyspaceEvents)(
                    Ctx::background().raw(),
                    classes.bits(),
                    Some(enter::<L>),
                )
            };
        });
    }

    /// From a keyspace event: runs `job` when the command is done, in the same atomic step.
    pub fn after_command(self, job: impl FnOnce(Ctx) + 'static) {
        extern "C" fn run(ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
            // SAFETY: `data` is the box below, run once; the context lives until we return.
            let (job, ctx) = unsafe { (Box::from_raw(data.cast::<Job>()), Ctx::from_raw(ctx)) };
            guarded(|| {
                pending_callbacks().update(|jobs| jobs - 1);
                job(ctx)
            });
        }
        let data: *mut Job = Box::into_raw(Box::new(Box::new(job)));
        // SAFETY: either the server runs the job once, or it refuses and the box is ours again.
        unsafe {
            if api!(RedisModule_AddPostNotificationJob)(self.raw(), Some(run), data.cast(), None) == OK {
                pending_callbacks().update(|jobs| jobs + 1);
            } else {
                drop(Box::from_raw(data));
            }
        }
    }
}
