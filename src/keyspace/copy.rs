//! Copying one large key without holding other clients up.

use std::ffi::CStr;

use super::rebuild::{Rebuild, Sink};
use crate::error::{Error, Result};
use crate::host::{Ctx, KeyType, Str};
use crate::tasks;

pub const COPY_REMOVED: Error = Error::fixed("ERR the copy was removed before it was whole");
const SHIFTED: Error = Error::fixed("ERR the list has changed");

struct Copy<'a> {
    db: i32,
    from: &'a [u8],
    to: &'a [u8],
    deadline: i64,
    /// For a list, which is read by position: its length and its two ends.
    outline: Option<Outline>,
}

type Outline = (u64, [Vec<u8>; 2]);

impl Copy<'_> {
    fn ctx(&self) -> Ctx<'static> {
        Ctx::on_database(self.db).expect("the key was found there")
    }

    fn exists(&self) -> bool {
        self.ctx().peek(Str::new(self.to).arg()).is_some()
    }

    fn outline(&self) -> Option<Outline> {
        let list = self.ctx().peek(Str::new(self.from).arg()).filter(|state| state.kind == KeyType::List)?;
        let end = |at| self.ctx().call(c"LINDEX", &[self.from, at]).map(|end| end.get().bytes().to_vec());
        Some((list.len, [end(b"0").ok()?, end(b"-1").ok()?]))
    }
}

impl Sink for Copy<'_> {
    fn command(&mut self, name: &CStr, args: &[&[u8]]) -> Result<()> {
        let (ctx, key) = (self.ctx(), Str::new(self.to));
        ctx.write(name, args)?;
        if ctx.peek(key.arg()).is_some_and(|state| state.deadline != Some(self.deadline)) {
            ctx.expire_at(key.arg(), self.deadline);
        }
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        let existed = self.exists();
        tasks::breathe().await;
        tasks::until_writable().await?;
        if existed && !self.exists() {
            Err(COPY_REMOVED)
        } else if self.outline.is_some() && self.outline != self.outline() {
            Err(SHIFTED)
        } else {
            Ok(())
        }
    }
}

/// Replaces `to`, which has `deadline` from its first write on. Elements that change meanwhile are
/// copied as they were before or after. A list that shifts meanwhile is copied in one piece instead.
pub async fn copy_in_slices(db: i32, from: &[u8], to: &[u8], deadline: i64) -> Result<()> {
    tasks::until_writable().await?;
    let mut copy = Copy { db, from, to, deadline, outline: None };
    let Some(state) = copy.ctx().peek(Str::new(from).arg()) else { return Ok(()) };
    copy.outline = copy.outline();
    match (Rebuild { db, from, to, sink: &mut copy }).run(state, Some(deadline)).await {
        Err(error) if error == SHIFTED => copy.command(c"COPY", &[from, to, b"REPLACE"]),
        outcome => outcome,
    }
}
