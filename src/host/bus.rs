//! The cluster bus.

use std::cell::Cell;
use std::ffi::{c_char, c_uchar};
use std::{ptr, slice};

use redis_module::raw;

use super::entry::guarded;
use super::server::c_line;
use super::{Ctx, Global};

const MESSAGE_TYPE: u8 = b'n';
const NODE_ID_LEN: usize = raw::REDISMODULE_NODE_ID_LEN as usize;

type Receiver = fn(&str, &[u8]);

static RECEIVER: Global<Cell<Option<Receiver>>> = Global::new();

/// # Safety
/// `id` must point to a node id, which has no NUL at its end.
unsafe fn node_id(id: *const c_char) -> String {
    // SAFETY: the caller vouches for the length.
    String::from_utf8_lossy(unsafe { slice::from_raw_parts(id.cast(), NODE_ID_LEN) }).into_owned()
}

/// Passes each message, with the id of its sender, to `receiver`: also while the server is
/// loading or running a slow script.
pub fn listen_to_bus(ctx: Ctx, receiver: Receiver) {
    extern "C" fn enter(
        _ctx: *mut raw::RedisModuleCtx,
        sender: *const c_char,
        _type: u8,
        payload: *const c_uchar,
        len: u32,
    ) {
        // SAFETY: the id and the payload live until we return.
        let (sender, payload) = unsafe { (node_id(sender), slice::from_raw_parts(payload, len as usize)) };
        guarded(|| RECEIVER.get().get().map(|receiver| receiver(&sender, payload)));
    }
    RECEIVER.get().set(Some(receiver));
    // SAFETY: a live context. The server would keep the receiver after an unload, so a cluster
    // node never unloads the module, and this is the last step of a load.
    unsafe { api!(RedisModule_RegisterClusterMessageReceiver)(ctx.raw(), MESSAGE_TYPE, Some(enter)) }
}

/// Sends to one node, or to all. Nothing tells whether it arrived.
pub fn send_on_bus(node: Option<&str>, message: &[u8]) {
    if node.is_some_and(|id| id.len() != NODE_ID_LEN) {
        return;
    }
    let node = node.map(|id| c_line(id.as_bytes()));
    let target = node.as_ref().map_or(ptr::null(), |id| id.as_ptr());
    // SAFETY: the id has the length that the server reads, and the message is copied.
    unsafe {
        api!(RedisModule_SendClusterMessage)(
            Ctx::background().raw(),
            target,
            MESSAGE_TYPE,
            message.as_ptr().cast(),
            message.len() as u32,
        )
    };
}

/// The ids of the other nodes.
pub fn peers() -> Vec<String> {
    let mut count = 0;
    // SAFETY: the list holds `count` ids until it is freed, or is null outside a cluster.
    unsafe {
        let list = api!(RedisModule_GetClusterNodesList)(Ctx::background().raw(), &mut count);
        if list.is_null() {
            return Vec::new();
        }
        let myself = node_id(api!(RedisModule_GetMyClusterID)());
        let ids = slice::from_raw_parts(list, count)
            .iter()
            .map(|&id| node_id(id))
            .filter(|id| *id != myself)
            .collect();
        api!(RedisModule_FreeClusterNodesList)(list);
        ids
    }
}
