//! Safe wrappers over the server's module API. Every `unsafe` line of the crate is in here.
//!
//! Soundness rests on two facts that the blocks below do not repeat. The server calls a module
//! only while it holds its global lock, and no other thread gets a context or a [`Global`]. And each API pointer is filled in before our first line runs, or is
//! `None` on a server that lacks the function, where `api!` panics into a guarded entry point.
#![allow(unsafe_code)]

/// One function of the module API.
macro_rules! api {
    ($name:ident) => {{ redis_module::raw::$name }.expect(concat!("the server lacks ", stringify!($name)))};
}

mod acl;
#[cfg(not(any(test, fuzzing)))]
mod allocator;
mod blocking;
mod bus;
mod call;
mod client;
mod client_name;
pub mod clock;
mod command;
mod config;
mod connection;
mod context;
pub mod entry;
mod events;
mod exported;
mod file_lock;
mod filter;
mod fork;
mod global;
mod info;
mod key;
mod kill;
mod listeners;
pub mod lookahead;
pub mod memory;
mod metadata;
pub mod migration;
mod peek;
mod pubsub;
mod quirks;
mod reply;
mod server;
mod stats;
mod string;
pub mod subscribed_mode;
mod timer;
mod watchdog;

pub use acl::{KeyAccess, User};
pub use blocking::{Parked, Waiter};
pub use bus::{listen_to_bus, peers, send_on_bus};
pub use call::{CallFlags, Reply, ReplyKind, ReplyRef};
pub use client::{
    ClientIdentity, can_confine_scripts, is_from_a_server, is_yielding, protecting, reprocess,
    script_is_running, script_is_slow,
};
pub use client_name::{client_name, set_client_name};
pub use command::Handler;
pub use config::Setting;
pub use connection::{
    Connection, Heading, can_reach_connections, has_subscribed_mode, must_log_in, restore_subscribed_modes,
};
pub use context::{Ctx, State};
pub use events::{Event, KeyEvents, KeyListener};
pub use exported::used_memory;
pub use file_lock::try_lock_file;
pub use filter::{Filter, Intercepted, take_traffic, unfiltered};
pub use fork::{Child, fork};
pub use global::Global;
pub use info::{Info, InfoSource};
pub use key::{KeyState, KeyType};
pub use kill::kill_script;
pub use listeners::{has_key_listeners, hold_listeners_back, pin_database, start_listeners};
pub use metadata::{ArgumentDoc, KeyRange, Metadata};
pub use pubsub::{
    FieldListener, can_publish, has_subscribers, listen_to_fields, pass_to_replicas, pattern_matches,
    publish_everywhere, publish_here,
};
pub use quirks::{knows_callers, quirks};
pub use reply::Value;
pub use server::{
    client_field, client_info, exact_ms, is_paused, log_notice, log_warning, memory_ratio, now_ms, now_us,
};
pub use stats::ServerInfo;
pub use string::{Arg, SharedStr, Str};
pub use timer::{after, wake_main_thread};
pub use watchdog::watch_scripts;
