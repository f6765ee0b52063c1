//! Registering commands and subcommands.

use std::ffi::c_int;

use redis_module::raw;

use super::entry::{INTERNAL_ERROR, OK, contained, guarded};
use super::server::c_line;
use super::{Arg, Ctx, Metadata};
use crate::error::{Result, error};

pub trait Handler {
    /// Replies, blocks the client, or returns the error to reply with.
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()>;
}

/// A registered command that holds subcommands.
pub struct Command(*mut raw::RedisModuleCommand, String);

extern "C" fn enter<H: Handler>(
    raw: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the context and the arguments live until we return.
    let (ctx, args) = unsafe { (Ctx::from_raw(raw), Arg::slice(argv, argc)) };
    guarded(|| {
        // Work in other databases would leave the client there.
        let db = super::quirks().events_move_clients.then(|| ctx.database());
        if let Err(error) = contained(|| H::run(ctx, args)).unwrap_or(Err(INTERNAL_ERROR)) {
            ctx.reply_error(error.line().as_bytes());
        }
        db.map(|db| ctx.select(db));
    });
    OK
}

impl Ctx<'_> {
    pub fn create_command<H: Handler>(self, name: &str, metadata: &Metadata) -> Result<()> {
        self.create(name, Some(enter::<H>), metadata).map(drop)
    }

    pub fn create_container(self, name: &str, metadata: &Metadata) -> Result<Command> {
        self.create(name, None, metadata)
    }

    pub fn create_subcommand<H: Handler>(
        self,
        parent: &Command,
        name: &str,
        metadata: &Metadata,
    ) -> Result<()> {
        let (c_name, flags) = (c_line(name.as_bytes()), c_line(metadata.flags.as_bytes()));
        // SAFETY: a command of ours, and C strings that the server copies.
        let status = unsafe {
            api!(RedisModule_CreateSubcommand)(
                parent.0,
                c_name.as_ptr(),
                Some(enter::<H>),
                flags.as_ptr(),
                0,
                0,
                0,
            )
        };
        self.describe(status, format!("{}|{name}", parent.1), metadata).map(drop)
    }

    fn create(self, name: &str, function: raw::RedisModuleCmdFunc, metadata: &Metadata) -> Result<Command> {
        let (c_name, flags) = (c_line(name.as_bytes()), c_line(metadata.flags.as_bytes()));
        // SAFETY: a live context, and C strings that the server copies.
        let status = unsafe {
            api!(RedisModule_CreateCommand)(self.raw(), c_name.as_ptr(), function, flags.as_ptr(), 0, 0, 0)
        };
        self.describe(status, name.to_owned(), metadata)
    }

    fn describe(self, status: c_int, name: String, metadata: &Metadata) -> Result<Command> {
        // SAFETY: a live context and a C string; null if the command is not ours.
        let command = unsafe { api!(RedisModule_GetCommand)(self.raw(), c_line(name.as_bytes()).as_ptr()) };
        // SAFETY: the command was just created by this module.
        if status == OK && !command.is_null() && unsafe { metadata.apply(command) } {
            Ok(Command(command, name))
        } else {
            Err(error!("ERR the server did not accept the command {name}"))
        }
    }
}
