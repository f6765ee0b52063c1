//! Replying to the client of a context.

use std::ffi::c_long;

use super::server::c_line;
use super::{Ctx, ReplyRef};
use crate::error::Result;

/// A reply that the module makes up itself. Maps keep their order.
pub enum Value {
    Nil,
    Status(String),
    Integer(i64),
    Double(f64),
    Bulk(Vec<u8>),
    /// Text for people: a verbatim string in RESP3.
    Text(Vec<u8>),
    Array(Vec<Value>),
    Map(Vec<(&'static str, Value)>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Status("OK".into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Integer(flag.into())
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::Bulk(bytes.to_vec())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

impl Ctx<'_> {
    pub fn reply(self, value: &Value) {
        let ctx = self.raw();
        // SAFETY: a live context; the server copies every buffer before it returns.
        unsafe {
            match value {
                Value::Nil => _ = api!(RedisModule_ReplyWithNull)(ctx),
                Value::Status(line) => {
                    api!(RedisModule_ReplyWithSimpleString)(ctx, c_line(line.as_bytes()).as_ptr());
                }
                Value::Integer(number) => _ = api!(RedisModule_ReplyWithLongLong)(ctx, *number),
                Value::Double(number) => _ = api!(RedisModule_ReplyWithDouble)(ctx, *number),
                Value::Bulk(bytes) => self.reply_bulk(bytes),
                Value::Text(text) => {
                    api!(RedisModule_ReplyWithVerbatimString)(ctx, text.as_ptr().cast(), text.len());
                }
                Value::Array(items) => {
                    self.begin_array(items.len());
                    items.iter().for_each(|item| self.reply(item));
                }
                Value::Map(fields) => {
                    self.begin_map(fields.len());
                    for (name, field) in fields {
                        self.reply_bulk(name.as_bytes());
                        self.reply(field);
                    }
                }
            }
        }
    }

    pub fn reply_outcome(self, outcome: &Result<Value>) {
        match outcome {
            Ok(value) => self.reply(value),
            Err(error) => self.reply_error(error.line().as_bytes()),
        }
    }

    pub fn reply_error(self, line: &[u8]) {
        // SAFETY: a live context and a C string that the server copies.
        unsafe { api!(RedisModule_ReplyWithError)(self.raw(), c_line(line).as_ptr()) };
    }

    pub fn reply_bulk(self, bytes: &[u8]) {
        // SAFETY: a live context and a buffer that the server copies.
        unsafe { api!(RedisModule_ReplyWithStringBuffer)(self.raw(), bytes.as_ptr().cast(), bytes.len()) };
    }

    pub fn reply_null_array(self) {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_ReplyWithNullArray)(self.raw()) };
    }

    /// Passes on a reply, or a part of one, that was made in the client's protocol.
    pub fn forward(self, reply: ReplyRef) {
        // SAFETY: a live context and a live reply.
        unsafe { api!(RedisModule_ReplyWithCallReply)(self.raw(), reply.raw()) };
    }

    pub fn begin_array(self, len: usize) {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_ReplyWithArray)(self.raw(), len as c_long) };
    }

    pub fn begin_map(self, pairs: usize) {
        // SAFETY: a live context.
        unsafe { api!(RedisModule_ReplyWithMap)(self.raw(), pairs as c_long) };
    }
}
