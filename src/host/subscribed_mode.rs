//! Subscribed mode on Redis 7.2, which exports no function that only enters or leaves it. For a client
//! without arguments, that is all that the native `SUBSCRIBE` and `UNSUBSCRIBE` do.

use super::context::Ctx;
use super::exported::{self, exported};
use super::server::client_field;

/// The socket of a connection that holds no command, whole or in part. Costs a call of `CLIENT LIST`.
pub fn socket_if_idle(id: u64) -> Option<i32> {
    let line = Ctx::background().call(c"CLIENT", &[b"LIST", b"ID", id.to_string().as_bytes()]).ok()?;
    let field = |name| client_field(line.get().bytes(), name);
    btoi::btoi(field("fd")?).ok().filter(|_| field("argv-mem") == Some(b"0") && field("qbuf") == Some(b"0"))
}

/// Returns the connection's socket; or `None`, having done nothing, if it is not idle.
pub fn set_while_idle(id: u64, subscribed: bool) -> Option<i32> {
    let (server, socket, client) = (exported(), socket_if_idle(id)?, exported::client(id)?);
    let switch = if subscribed { server.subscribeCommand } else { server.unsubscribeCommand };
    let (switch, drop_channels) = switch.zip(server.pubsubUnsubscribeAllChannels)?;
    // SAFETY: a live client that runs no command. Empty arguments of one that it has sent in part would
    // become channels, which the second call drops.
    unsafe {
        switch(client);
        drop_channels(client, 0);
    }
    Some(socket)
}
