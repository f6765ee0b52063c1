//! A key as the plain commands that make it, a few elements at a time.
//!
//! `DUMP` and `COPY` take a key in one piece, however large, and only a like server reads a dump.

use std::collections::BTreeSet;
use std::ffi::CStr;

use crate::error::Result;
use crate::host::{Ctx, KeyState, KeyType, Reply, ReplyRef};

/// Elements that are read at a time.
const PAGE: &[u8] = b"256";
/// The server walks a list to find each page, so those are larger.
const LIST_PAGE: u64 = 2048;
/// A command ends when it has this many bytes or words.
const COMMAND_BYTES: usize = 128 << 10;
const COMMAND_WORDS: usize = 512;
/// A string up to this long goes in one command. One that is appended to takes up to a megabyte more.
const WHOLE_STRING: u64 = 4 << 20;

pub trait Sink {
    fn command(&mut self, name: &CStr, args: &[&[u8]]) -> Result<()>;

    /// Called between pages, when nothing of the server's is borrowed.
    fn rest(&mut self) -> impl Future<Output = Result<()>>;
}

pub struct Rebuild<'a, S> {
    pub db: i32,
    pub from: &'a [u8],
    pub to: &'a [u8],
    pub sink: &'a mut S,
}

fn number(number: impl itoa::Integer) -> Vec<u8> {
    itoa::Buffer::new().format(number).as_bytes().to_vec()
}

fn words<'r>(list: Option<ReplyRef<'r>>) -> Vec<&'r [u8]> {
    list.into_iter().flat_map(ReplyRef::items).map(ReplyRef::bytes).collect()
}

impl<S: Sink> Rebuild<'_, S> {
    /// The commands replace whatever `to` holds.
    pub async fn run(mut self, state: KeyState, deadline: Option<i64>) -> Result<()> {
        let deadline = deadline.map(number);
        if state.kind == KeyType::String && state.len <= WHOLE_STRING {
            let value = self.read(c"GET", &[])?;
            return match deadline {
                _ if value.is_null() => Ok(()),
                Some(deadline) => self.write(c"SET", &[value.get().bytes(), b"PXAT", &deadline]),
                None => self.write(c"SET", &[value.get().bytes()]),
            };
        }
        self.write(c"UNLINK", &[])?;
        match state.kind {
            KeyType::String => self.string(state.len).await?,
            KeyType::List => self.list(state.len).await?,
            KeyType::Stream => self.stream().await?,
            _ => self.collection(state.kind).await?,
        }
        // Last: had it passed, the commands after it would make the key again, without one.
        deadline.map_or(Ok(()), |deadline| self.write(c"PEXPIREAT", &[&deadline]))
    }

    fn call(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'static>> {
        Ctx::on_database(self.db).expect("the key was found there").call(command, args)
    }

    fn read(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'static>> {
        self.call(command, &after(self.from, args))
    }

    fn write(&mut self, command: &CStr, args: &[&[u8]]) -> Result<()> {
        self.sink.command(command, &after(self.to, args))
    }

    /// Adds elements of `width` words each, in commands of a bounded size.
    fn add(&mut self, command: &CStr, width: usize, mut elements: &[&[u8]]) -> Result<()> {
        while !elements.is_empty() {
            let (mut end, mut bytes) = (0, 0);
            while end < elements.len().min(COMMAND_WORDS) && bytes < COMMAND_BYTES {
                bytes += elements[end..end + width].iter().map(|word| word.len()).sum::<usize>();
                end += width;
            }
            self.write(command, &elements[..end])?;
            elements = &elements[end..];
        }
        Ok(())
    }

    async fn string(&mut self, len: u64) -> Result<()> {
        for start in (0..len).step_by(COMMAND_BYTES) {
            let piece =
                self.read(c"GETRANGE", &[&number(start), &number(start + COMMAND_BYTES as u64 - 1)])?;
            self.write(c"APPEND", &[piece.get().bytes()])?;
            drop(piece);
            self.sink.rest().await?;
        }
        Ok(())
    }

    async fn list(&mut self, len: u64) -> Result<()> {
        for start in (0..len).step_by(LIST_PAGE as usize) {
            let page = self.read(c"LRANGE", &[&number(start), &number(start + LIST_PAGE - 1)])?;
            self.add(c"RPUSH", 1, &words(Some(page.get())))?;
            drop(page);
            self.sink.rest().await?;
        }
        Ok(())
    }

    async fn collection(&mut self, kind: KeyType) -> Result<()> {
        let scan = match kind {
            KeyType::Hash => c"HSCAN",
            KeyType::SortedSet => c"ZSCAN",
            _ if self.read(c"TYPE", &[])?.get().bytes() == b"set" => c"SSCAN",
            _ => {
                let dump = self.read(c"DUMP", &[])?;
                return if dump.is_null() {
                    Ok(())
                } else {
                    self.write(c"RESTORE", &[b"0", dump.get().bytes()])
                };
            }
        };
        let mut cursor = b"0".to_vec();
        loop {
            let page = self.read(scan, &[&cursor, b"COUNT", PAGE])?;
            cursor = page.get().item(0).map_or(b"0".as_slice(), ReplyRef::bytes).to_vec();
            let mut elements = words(page.get().item(1));
            match kind {
                KeyType::Hash => self.fields(&elements)?,
                KeyType::SortedSet => {
                    elements.chunks_exact_mut(2).for_each(<[_]>::reverse);
                    self.add(c"ZADD", 2, &elements)?;
                }
                _ => self.add(c"SADD", 1, &elements)?,
            }
            if cursor == b"0" {
                return Ok(());
            }
            drop(page);
            self.sink.rest().await?;
        }
    }

    fn fields(&mut self, pairs: &[&[u8]]) -> Result<()> {
        const GONE: i64 = -2;
        let count = number(pairs.len() / 2);
        let asked: Vec<&[u8]> =
            [b"FIELDS", &*count].into_iter().chain(pairs.iter().step_by(2).copied()).collect();
        // Where fields have no TTLs of their own, the command is unknown.
        let Ok(reply) = self.read(c"HPEXPIRETIME", &asked) else { return self.add(c"HSET", 2, pairs) };
        let deadlines = reply.get().items().map(|deadline| deadline.integer().unwrap_or(GONE));
        let live: Vec<_> =
            pairs.chunks_exact(2).zip(deadlines).filter(|&(_, deadline)| deadline != GONE).collect();
        self.add(c"HSET", 2, &live.iter().flat_map(|&(pair, _)| pair).copied().collect::<Vec<_>>())?;
        let mut expiring = live.iter().filter(|&&(_, deadline)| deadline > 0);
        expiring.try_for_each(|&(pair, deadline)| {
            self.write(c"HPEXPIREAT", &[&number(deadline), b"FIELDS", b"1", pair[0]])
        })
    }
}

fn after<'a>(key: &'a [u8], args: &[&'a [u8]]) -> smallvec::SmallVec<[&'a [u8]; 8]> {
    [key].into_iter().chain(args.iter().copied()).collect()
}

type EntryId = (u64, u64);

fn parse_id(id: &[u8]) -> EntryId {
    let mut parts = id.split(|&byte| byte == b'-').map(|part| btoi::btou(part).unwrap_or(0));
    (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
}

fn show_id((time, sequence): EntryId) -> Vec<u8> {
    format!("{time}-{sequence}").into()
}

impl<S: Sink> Rebuild<'_, S> {
    /// A message can be pending after it was deleted. `XCLAIM` needs it there, so a stand-in is added and removed.
    async fn stream(&mut self) -> Result<()> {
        let groups: Vec<[Vec<u8>; 3]> = {
            let reply = self.call(c"XINFO", &[b"GROUPS", self.from])?;
            let describe = |group: ReplyRef| {
                let text = |name| group.field(name).map_or(&[][..], ReplyRef::bytes).to_vec();
                let read = group.field("entries-read").and_then(ReplyRef::integer).unwrap_or(-1);
                [text("name"), text("last-delivered-id"), number(read)]
            };
            reply.get().items().map(describe).collect()
        };
        let mut pending = BTreeSet::new();
        for [group, ..] in &groups {
            self.page_through(
                c"XPENDING",
                &[group],
                &[PAGE],
                |_, id, _| Ok(_ = pending.insert(parse_id(id))),
            )
            .await?;
        }
        let (mut stand_ins, mut first) = (Vec::new(), None);
        let mut add_stand_ins = |this: &mut Self, before: Option<EntryId>| -> Result<()> {
            while let Some(id) =
                pending.first().copied().filter(|&id| before.is_none_or(|before| id <= before))
            {
                pending.pop_first();
                if Some(id) != before {
                    this.write(c"XADD", &[&show_id(id), b"deleted", b""])?;
                    stand_ins.push(id);
                }
            }
            Ok(())
        };
        self.page_through(c"XRANGE", &[], &[b"COUNT", PAGE], |this, id, entry| {
            first.get_or_insert(parse_id(id));
            add_stand_ins(this, Some(parse_id(id)))?;
            this.write(c"XADD", &after(id, &words(entry.item(1))))
        })
        .await?;
        add_stand_ins(self, None)?;
        if first.is_none() && stand_ins.is_empty() {
            self.write(c"XADD", &[b"MAXLEN", b"0", b"0-1", b"deleted", b""])?;
        }
        let counters = self.counters()?;
        let counters = counters.each_ref().map(Vec::as_slice);
        self.write(c"XSETID", &counters)?;
        for group in &groups {
            self.group(group).await?;
        }
        // Trimming leaves no mark of a deletion.
        match first {
            _ if stand_ins.is_empty() => return Ok(()),
            Some(first) => self.write(c"XTRIM", &[b"MINID", &show_id(first)])?,
            None => self.write(c"XTRIM", &[b"MAXLEN", b"0"])?,
        }
        for id in stand_ins.into_iter().filter(|&id| first.is_some_and(|first| id > first)) {
            self.write(c"XDEL", &[&show_id(id)])?;
            self.sink.rest().await?;
        }
        self.write(c"XSETID", &counters)
    }

    /// The arguments of `XSETID`.
    fn counters(&self) -> Result<[Vec<u8>; 5]> {
        let info = self.call(c"XINFO", &[b"STREAM", self.from])?;
        let text = |name| info.get().field(name).map_or(&[][..], ReplyRef::bytes).to_vec();
        let added = info.get().field("entries-added").and_then(ReplyRef::integer).unwrap_or(0);
        Ok([
            text("last-generated-id"),
            b"ENTRIESADDED".into(),
            number(added),
            b"MAXDELETEDID".into(),
            text("max-deleted-entry-id"),
        ])
    }

    async fn group(&mut self, [group, last_delivered, read]: &[Vec<u8>; 3]) -> Result<()> {
        self.sink.command(c"XGROUP", &[b"CREATE", self.to, group, last_delivered, b"ENTRIESREAD", read])?;
        let consumers = self.call(c"XINFO", &[b"CONSUMERS", self.from, group])?;
        for name in consumers.get().items().filter_map(|consumer| consumer.field("name")) {
            self.sink.command(c"XGROUP", &[b"CREATECONSUMER", self.to, group, name.bytes()])?;
        }
        drop(consumers);
        self.page_through(c"XPENDING", &[group], &[PAGE], |this, id, entry| {
            let figure = |index| entry.item(index).and_then(ReplyRef::integer).unwrap_or(0);
            let consumer = entry.item(1).map_or(&[][..], ReplyRef::bytes);
            let (time, count) = (number(crate::host::now_ms() - figure(2)), number(figure(3)));
            // It was given back, and has no consumer.
            if figure(2) < 0 {
                return this
                    .write(c"XNACK", &[group, b"FAIL", b"IDS", b"1", id, b"RETRYCOUNT", &count, b"FORCE"]);
            }
            this.write(
                c"XCLAIM",
                &[group, consumer, b"0", id, b"TIME", &time, b"RETRYCOUNT", &count, b"FORCE", b"JUSTID"],
            )
        })
        .await
    }

    /// Visits each entry of a command that takes a range of ids between `before` and `limit`.
    async fn page_through(
        &mut self,
        command: &CStr,
        before: &[&[u8]],
        limit: &[&[u8]],
        mut visit: impl FnMut(&mut Self, &[u8], ReplyRef) -> Result<()>,
    ) -> Result<()> {
        let mut start = b"-".to_vec();
        loop {
            let page = self.read(command, &[before, &[&start, b"+"], limit].concat())?;
            let mut last = None;
            for entry in page.get().items() {
                let id = entry.item(0).map_or(&[][..], ReplyRef::bytes);
                visit(self, id, entry)?;
                last = Some(parse_id(id));
            }
            // The server refuses a range that starts after the last possible id.
            let Some(last) = last.filter(|&last| last != (u64::MAX, u64::MAX)) else { return Ok(()) };
            start = [b"(", &*show_id(last)].concat();
            drop(page);
            self.sink.rest().await?;
        }
    }
}
