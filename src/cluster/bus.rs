//! Typed messages on the cluster bus. They may be lost, and nothing proves who sent them.

use std::cell::RefCell;

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::{self, Ctx, Global};
use crate::tasks;

/// Modules whose names are not nine characters long share one id on the bus.
const MAGIC: &str = "redis-ns/1 ";

pub trait Message: Serialize + DeserializeOwned + 'static {
    const NAME: &'static str;
}

type Receiver = std::rc::Rc<dyn Fn(String, &[u8])>;

static RECEIVERS: Global<RefCell<HashMap<&'static [u8], Receiver>>> = Global::new();

/// Sends to one node, or to all.
pub fn send<M: Message>(node: Option<&str>, message: &M) {
    let mut bytes = format!("{MAGIC}{} ", M::NAME).into_bytes();
    serde_json::to_writer(&mut bytes, message).expect("messages are plain data");
    host::send_on_bus(node, &bytes);
}

/// Has `receive` called with the sender and the message, from a task: the bus itself also delivers
/// in the middle of a slow script.
pub fn deliver_to<M: Message, F: Future<Output = ()> + 'static>(receive: fn(String, M) -> F) {
    let receiver = move |sender, body: &[u8]| {
        if let Ok(message) = serde_json::from_slice(body) {
            tasks::spawn(async move { receive(sender, message).await });
        }
    };
    RECEIVERS.get().borrow_mut().insert(M::NAME.as_bytes(), std::rc::Rc::new(receiver));
}

/// Sends bytes as they are, to one node or to all.
pub fn send_bytes(node: Option<&str>, name: &str, body: &[u8]) {
    host::send_on_bus(node, &[MAGIC.as_bytes(), name.as_bytes(), b" ", body].concat());
}

/// Has `receive` called with them at once, also in the middle of a slow script.
pub fn deliver_bytes_to(name: &'static str, receive: fn(&[u8])) {
    RECEIVERS.get().borrow_mut().insert(name.as_bytes(), std::rc::Rc::new(move |_, body| receive(body)));
}

pub fn listen(ctx: Ctx) {
    super::shards::listen();
    host::listen_to_bus(ctx, |sender, bytes| {
        let mut parts =
            bytes.strip_prefix(MAGIC.as_bytes()).unwrap_or_default().splitn(2, |&byte| byte == b' ');
        let receiver = parts.next().and_then(|name| RECEIVERS.get().borrow().get(name).cloned());
        if let (Some(receiver), Some(body)) = (receiver, parts.next()) {
            receiver(sender.to_owned(), body);
        }
    });
}
