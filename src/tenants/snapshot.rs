//! A tenant as it is at one moment, as commands. A child process makes them, so the server goes on.
//!
//! The child sends frames: a count of words, and each word after its length. The first word says what it is.

use std::ffi::CStr;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::{library, registry};
use crate::cluster;
use crate::error::{Error, Result, error};
use crate::host::{self, Arg, Child, Ctx, KeyState, State};
use crate::keyspace::{Databases, Rebuild, Sink};
use crate::namespace::Prefix;
use crate::spaces::{self, Space, Walk};
use crate::tasks::{self, Job};

const PROGRESS: &[u8] = b"progress";
const FAILED: &[u8] = b"failed";
const DONE: &[u8] = b"done";

const CHILD_DIED: Error = Error::fixed("ERR the child process has died; the server log may say why");

/// The child's end.
pub struct Reporter(BufWriter<UnixStream>);

impl Reporter {
    pub fn send(&mut self, kind: &[u8], words: &[&[u8]]) -> Result<()> {
        let mut write = || -> io::Result<()> {
            self.0.write_all(&(words.len() + 1).to_ne_bytes())?;
            for word in [kind].iter().chain(words) {
                self.0.write_all(&word.len().to_ne_bytes())?;
                self.0.write_all(word)?;
            }
            if kind == PROGRESS { self.0.flush() } else { Ok(()) }
        };
        write().map_err(|_| Error::fixed("ERR the server has gone"))
    }
}

/// Where the child puts the commands.
pub trait Output {
    /// Before each key's commands. Returns the key's new deadline.
    fn begin_key(
        &mut self,
        reporter: &mut Reporter,
        db: i32,
        key: Arg,
        state: KeyState,
    ) -> Result<Option<i64>>;
    fn command(&mut self, reporter: &mut Reporter, name: &CStr, args: &[&[u8]]) -> Result<()>;
    fn finish(self) -> Result<()>;
}

struct Writer<O> {
    output: O,
    reporter: Reporter,
}

impl<O: Output> Sink for Writer<O> {
    fn command(&mut self, name: &CStr, args: &[&[u8]]) -> Result<()> {
        self.output.command(&mut self.reporter, name, args)
    }

    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<O: Output> Writer<O> {
    async fn write_keys(&mut self, space: &Rc<Space>, target: &Prefix) -> Result<u64> {
        const REPORT_EVERY: u64 = 4096;
        // Or reading a key whose time is up would delete it, and tell the parent's clients and threads.
        _ = Ctx::background().call(c"CLIENT", &[b"PAUSE", b"2000000000", b"WRITE"]);
        let mut walk = Walk::new("snapshot", space, Databases::All, b"*");
        let (mut found, mut name, mut count) = (Vec::new(), Vec::new(), 0u64);
        loop {
            let has_more = walk.next(|db, key, state| found.push((db, key.hold(), state))).await?;
            for (db, key, state) in found.drain(..) {
                let Some(logical) = space.prefix.strip(key.bytes()) else { continue };
                let deadline = self.output.begin_key(&mut self.reporter, db, key.arg(), state)?;
                let to = target.store(logical, &mut name).bytes();
                let written = Rebuild { db, from: key.bytes(), to, sink: self }.run(state, deadline).await;
                // A stream whose time ran out while it was read is no longer there to be asked.
                if state.deadline.is_some_and(|deadline| deadline <= host::now_ms()) {
                    self.command(c"UNLINK", &[to])?;
                } else {
                    written?;
                }
                count += 1;
                if count % REPORT_EVERY == 0 {
                    self.reporter.send(PROGRESS, &[&count.to_ne_bytes()])?;
                }
            }
            if !has_more {
                return Ok(count);
            }
        }
    }
}

fn run_child(space: &Rc<Space>, target: &Prefix, output: Result<impl Output>, stream: UnixStream) {
    let mut reporter = Reporter(BufWriter::with_capacity(32 << 10, stream));
    let outcome = match output {
        Ok(output) => {
            let mut writer = Writer { output, reporter };
            let written = finish(writer.write_keys(space, target));
            reporter = writer.reporter;
            written.and_then(|count| writer.output.finish().map(|()| count))
        }
        Err(cause) => Err(cause),
    };
    _ = match outcome {
        Ok(count) => reporter.send(DONE, &[&count.to_ne_bytes()]),
        Err(cause) => reporter.send(FAILED, &[cause.line().as_bytes()]),
    };
}

/// The child has no clients to yield to.
fn finish<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
    }
}

pub type Frame<'a> = SmallVec<[&'a [u8]; 8]>;

/// The first frame if it is whole, and what follows it.
fn split_frame(mut bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
    let take_size = |bytes: &mut &[u8]| {
        Some(usize::from_ne_bytes(bytes.split_off(..size_of::<usize>())?.try_into().ok()?))
    };
    let mut words = Frame::new();
    for _ in 0..take_size(&mut bytes)? {
        let len = take_size(&mut bytes)?;
        words.push(bytes.split_off(..len)?);
    }
    Some((words, bytes))
}

/// The server's end.
pub struct Snapshot {
    child: Child,
    job: Job,
    buffer: Vec<u8>,
    taken: usize,
    /// The number of keys, once the child has made the commands for all.
    pub keys: Option<u64>,
}

impl Snapshot {
    /// Waits until the server has no other child. Keys get the prefix `target`. `kind` names the job.
    pub async fn start<O: Output>(
        kind: &'static str,
        tenant: &str,
        target: &Prefix,
        open: impl FnOnce() -> Result<O>,
    ) -> Result<Self> {
        registry::check_layout()?;
        let space = spaces::get(Some(tenant.as_bytes()), false)?;
        let job = Job::start(kind, &space.prefix.pattern(b"*"));
        // A migration has a child process too, which is not worth the wait.
        cluster::check_no_slot_moves()?;
        let is_busy = || Ctx::background().state().intersects(State::HAS_CHILD | State::LOADING);
        tasks::until(Duration::from_millis(10), || !is_busy() && !library::is_held_back(tenant)).await;
        registry::tenant(tenant.as_bytes())?;
        cluster::check_no_slot_moves()?;
        job.progress.total.set(space.account.keys());
        let child = host::fork(|stream| run_child(&space, target, open(), stream));
        let child = child.map_err(|cause| error!("ERR cannot fork: {cause}"))?;
        Ok(Self { child, job, buffer: Vec::new(), taken: 0, keys: None })
    }

    /// Waits until the child has sent a whole frame.
    pub async fn receive(&mut self) -> Result<()> {
        const READ: usize = 64 << 10;
        tasks::breathe().await;
        while split_frame(&self.buffer[self.taken..]).is_none() {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            let (len, mut read) = (self.buffer.len(), Ok(0));
            self.buffer.resize(len + READ, 0);
            tasks::soon(|| {
                read = self.child.output.read(&mut self.buffer[len..]).map_err(|cause| cause.kind());
                !matches!(read, Err(ErrorKind::WouldBlock | ErrorKind::Interrupted))
            })
            .await;
            self.buffer.truncate(len + read.ok().filter(|&read| read > 0).ok_or(CHILD_DIED)?);
            tasks::breathe().await;
        }
        Ok(())
    }

    /// Passes the output's own frames that have come to `take`, until the slice is over.
    pub fn drain(&mut self, mut take: impl FnMut(&[&[u8]]) -> Result<()>) -> Result<()> {
        while let Some((frame, rest)) = split_frame(&self.buffer[self.taken..]) {
            self.taken = self.buffer.len() - rest.len();
            let count = || u64::from_ne_bytes(frame[1].try_into().expect("the child sent a number"));
            match frame[0] {
                PROGRESS => {
                    let new = count() - self.job.progress.scanned.get();
                    self.job.progress.advance(new, new);
                }
                DONE => {
                    self.child.release();
                    self.keys = Some(count());
                }
                FAILED => {
                    self.child.release();
                    return Err(Error::new(String::from_utf8_lossy(frame[1]).into_owned()));
                }
                _ => take(&frame)?,
            }
            if tasks::slice_is_over() {
                break;
            }
        }
        Ok(())
    }
}
