//! Talking to the other nodes of a cluster. On a standalone server, "every shard" is this one.

mod bus;
mod shards;
mod topology;

pub use bus::{Message, deliver_bytes_to, deliver_to, listen, send, send_bytes};
pub use shards::{RollCall, ShardWork, ask_every_shard, on_every_shard, serve};
pub use topology::{in_cluster, leads, require_leader};
