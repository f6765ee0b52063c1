//! Safe wrappers over the server's module API. Every `unsafe` line of the crate is in here.
//!
//! Soundness rests on two facts that the blocks below do not repeat. The server calls a module
//! only while it holds its global lock, and the one thread that we start touches nothing in here
//! but [`wake_main_thread`]. And each API pointer is filled in before our first line runs, or is
//! `None` on a server that lacks the function, where `api!` panics into a guarded entry point.
#![allow(unsafe_code)]

/// One function of the module API.
macro_rules! api {
    ($name:ident) => {{ redis_module::raw::$name }.expect(concat!("the server lacks ", stringify!($name)))};
}

mod acl;
mod blocking;
mod bus;
mod call;
mod command;
mod config;
mod context;
pub mod entry;
mod events;
mod file_lock;
mod filter;
mod global;
mod info;
mod key;
mod metadata;
mod reply;
mod server;
mod string;
mod timer;
mod valkey;

pub use acl::{KeyAccess, User};
pub use blocking::{Parked, Waiter};
pub use bus::{listen_to_bus, peers, send_on_bus};
pub use call::{CallFlags, Reply, ReplyKind, ReplyRef};
pub use command::Handler;
pub use config::Setting;
pub use context::{Ctx, State};
pub use events::{Event, KeyEvents, KeyListener};
pub use file_lock::try_lock_file;
pub use filter::{Filter, Intercepted, take_traffic};
pub use global::Global;
pub use info::{Info, InfoSource};
pub use key::{KeyState, KeyType};
pub use metadata::{ArgumentDoc, KeyRange, Metadata};
pub use reply::Value;
pub use server::{
    client_info, is_paused, knows_callers, log_notice, log_warning, memory_ratio, now_ms, now_us,
};
pub use string::{Arg, SharedStr, Str};
pub use timer::{after, wake_main_thread};
pub use valkey::{events_move_clients, is_valkey, pin_database, start_listeners};
