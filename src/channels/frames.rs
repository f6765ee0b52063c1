//! The pieces of the protocol that the module API cannot write.

use crate::host::{Ctx, Heading};

#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    /// A line such as `*3` or `:7`.
    pub fn number(&mut self, marker: u8, number: usize) {
        self.0.push(marker);
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.0.extend_from_slice(b"\r\n");
    }

    pub fn bulk(&mut self, bytes: &[u8]) {
        self.number(b'$', bytes.len());
        self.0.extend_from_slice(bytes);
        self.0.extend_from_slice(b"\r\n");
    }

    pub fn null(&mut self, resp3: bool) {
        self.0.extend_from_slice(if resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn array<'a>(&mut self, items: impl Iterator<Item = &'a [u8]> + Clone) {
        self.number(b'*', items.clone().count());
        items.for_each(|item| self.bulk(item));
    }

    /// What the server sends for each name of a `SUBSCRIBE` or of its kin.
    pub fn confirmation(&mut self, resp3: bool, command: &str, name: Option<&[u8]>, count: usize) {
        self.number(if resp3 { b'>' } else { b'*' }, 3);
        self.bulk(command.as_bytes());
        match name {
            Some(name) => self.bulk(name),
            None => self.null(resp3),
        }
        self.number(b':', count);
    }

    /// A message in RESP2.
    #[inline]
    pub fn message(&mut self, heading: Heading, channel: &[u8], message: &[u8]) {
        match heading {
            Heading::Kind(kind) => {
                self.0.extend_from_slice(b"*3\r\n");
                self.0.extend_from_slice(kind.bytes());
            }
            Heading::Pattern(pattern) => {
                self.0.extend_from_slice(b"*4\r\n$8\r\npmessage\r\n");
                self.bulk(pattern.bytes());
            }
        }
        self.bulk(channel);
        self.bulk(message);
    }

    /// The one message that it holds, in this protocol; `None` if it holds none.
    #[inline(always)]
    pub fn in_protocol(&mut self, resp3: bool) -> Option<&[u8]> {
        *self.0.first_mut()? = if resp3 { b'>' } else { b'*' };
        Some(&self.0)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// For a connection that is not running a command. Only `CLIENT LIST` tells, so it is slow.
pub fn speaks_resp3(client: u64) -> bool {
    let line = Ctx::background().call(c"CLIENT", &[b"LIST", b"ID", client.to_string().as_bytes()]);
    line.is_ok_and(|line| line.get().bytes().split(u8::is_ascii_whitespace).any(|field| field == b"resp=3"))
}
