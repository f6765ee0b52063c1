//! Copying one large key without holding other clients up.

use std::ffi::CStr;

use super::rebuild::{Rebuild, Sink};
use crate::error::Result;
use crate::host::{Ctx, Str};
use crate::tasks;

struct Copy<'a> {
    db: i32,
    to: &'a [u8],
    deadline: Option<i64>,
}

impl Sink for Copy<'_> {
    fn command(&mut self, name: &CStr, args: &[&[u8]]) -> Result<()> {
        let (ctx, key) = (Ctx::on_database(self.db).expect("the key was found there"), Str::new(self.to));
        ctx.write(name, args)?;
        if let Some(deadline) = self.deadline
            && ctx.peek(key.arg()).is_some_and(|state| state.deadline.is_none())
        {
            ctx.expire_at(key.arg(), deadline);
        }
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        tasks::breathe().await;
        tasks::until_writable().await
    }
}

/// Replaces `to`, which has `deadline` from its first write on. Elements that change meanwhile are
/// copied as they were before or after, and a list that shifts may repeat or miss some.
pub async fn copy_in_slices(db: i32, from: &[u8], to: &[u8], deadline: Option<i64>) -> Result<()> {
    tasks::until_writable().await?;
    let Some(state) = Ctx::on_database(db).and_then(|ctx| ctx.peek(Str::new(from).arg())) else {
        return Ok(());
    };
    Rebuild { db, from, to, sink: &mut Copy { db, to, deadline } }.run(state, deadline).await
}
