//! Talking to the other nodes of a cluster. On a standalone server, "every shard" is this one.

mod bus;
mod shards;
mod topology;

pub use bus::{Message, deliver_bytes_to, deliver_to, listen, send, send_bytes};
pub use shards::{RollCall, ShardWork, ask_every_shard, check_none_missing, on_every_shard, serve};
pub use topology::{
    check_no_slot_moves, check_owners, in_cluster, is_arriving, is_exporting, is_importing, leads,
    require_leader, slot_owners,
};
