//! A look at the commands that a connection has queued, to prefetch their keys.
//!
//! Newer servers parse a pipeline ahead and prefetch its keys, but under the names that the client
//! sent. Doing the same for the stored names takes private structures. So this only reads, and
//! nothing depends on what it finds. It first proves its offsets with reads that cannot fault: it
//! foretells the commands that the filter then gets. It goes on foretelling, and stops for good
//! when it is wrong once.

mod layout;
mod prefetch;

use std::cell::{Cell, RefCell};
use std::ptr;

use layout::{Layout, Queued};
pub use prefetch::Prefetch;

use super::entry::contained;
use super::peek::{Careful, Memory, Trusting};
use super::{Arg, Ctx, Global, Intercepted, State, client_info, log_warning, quirks};

/// The commands looked at in one go. Valkey queues up to a thousand, whose keys would not stay in the cache.
const AHEAD: usize = 31;
/// Queues of at least two commands that must come true.
const PROOFS: u32 = 8;
/// A careful look takes system calls, so this many commands pass between two. A prime, to fall in
/// step with no pipeline.
const PAUSE: u32 = 61;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Not on this release or processor.
    Unsupported,
    Proving,
    On,
    Mismatch,
}

/// A command by the addresses of its first and last arguments, which the server does not move.
#[derive(Default)]
struct Foretold {
    name: Cell<usize>,
    count: Cell<usize>,
    last: Cell<usize>,
}

struct Lookahead {
    status: Cell<Status>,
    layout: Option<&'static Layout>,
    in_cluster: bool,
    /// The connection whose commands are foretold: its id and its address.
    client: Cell<(u64, usize)>,
    foretold: [Foretold; AHEAD],
    /// How many are foretold, and how many of those have come.
    count: Cell<usize>,
    come: Cell<usize>,
    /// The filter's present command was foretold.
    is_covered: Cell<bool>,
    careful: RefCell<Option<Careful>>,
    proofs: Cell<u32>,
    pause: Cell<u32>,
    prefetch: RefCell<Prefetch>,
    prefetched: Cell<u64>,
}

impl Default for Lookahead {
    fn default() -> Self {
        let layout = Layout::of(quirks::is_valkey(), quirks::release()).filter(|_| Prefetch::is_possible());
        let careful = layout.and_then(|_| Careful::new());
        Self {
            status: Cell::new(if careful.is_some() { Status::Proving } else { Status::Unsupported }),
            layout,
            in_cluster: Ctx::background().state().contains(State::CLUSTER),
            client: Cell::default(),
            foretold: Default::default(),
            count: Cell::default(),
            come: Cell::default(),
            is_covered: Cell::default(),
            careful: RefCell::new(careful),
            proofs: Cell::default(),
            pause: Cell::default(),
            prefetch: RefCell::default(),
            prefetched: Cell::default(),
        }
    }
}

static LOOKAHEAD: Global<Lookahead> = Global::new();

pub fn status() -> Status {
    LOOKAHEAD.get().status.get()
}

/// The number of keys prefetched so far.
pub fn prefetched() -> u64 {
    LOOKAHEAD.get().prefetched.get()
}

/// The commands behind the running one.
pub struct Queue<'q>(&'q [Queued]);

impl<'q> Queue<'q> {
    /// Each has at least its name. The last may lack arguments that have not arrived yet.
    #[inline(always)]
    pub fn commands(&self) -> impl Iterator<Item = &'q [Arg<'q>]> {
        // SAFETY: read by proven offsets, and the server leaves the queue alone while the filter runs.
        self.0.iter().map(|queued| unsafe {
            Arg::slice(ptr::with_exposed_provenance_mut(queued.argv), queued.argc as i32)
        })
    }
}

impl Intercepted {
    /// Holds the command against what was foretold. For every command, before any edit.
    #[inline(always)]
    pub(super) fn check_foretold(&self) {
        let state = LOOKAHEAD.get();
        state.is_covered.set(state.come.get() < state.count.get() && state.check(self));
    }

    /// If commands that have not been looked at wait behind this one, prefetches the keys that `choose` adds.
    #[inline(always)]
    pub fn look_ahead(&self, choose: impl FnOnce(Queue, &mut Prefetch)) {
        let state = LOOKAHEAD.get();
        match state.status.get() {
            Status::On if !state.is_covered.get() => _ = state.look(self, choose),
            Status::Proving if !state.is_covered.get() => state.prove(self),
            _ => {}
        }
    }
}

impl Lookahead {
    #[inline(never)]
    fn look(&self, command: &Intercepted, choose: impl FnOnce(Queue, &mut Prefetch)) -> Option<()> {
        // SAFETY: the offsets are proven.
        let (layout, memory) = (self.layout?, &unsafe { Trusting::new() });
        let client = layout.client(memory, command.address())?;
        if layout.waiting(memory, client)? == 0 {
            return None;
        }
        let mut queue = [Queued::default(); AHEAD];
        let count = self.foretell(memory, client, &mut queue)?;
        let mut prefetch = self.prefetch.try_borrow_mut().ok()?;
        if contained(|| choose(Queue(&queue[..count]), &mut prefetch)).is_none() {
            self.give_up();
            return None;
        }
        let keys = ptr::with_exposed_provenance_mut(layout.keys(memory, client)?);
        // SAFETY: the offsets are proven, and a cluster has a table for each slot.
        let count = unsafe { prefetch.run(keys, self.in_cluster) }?;
        self.prefetched.update(|total| total + count as u64);
        Some(())
    }

    #[inline(always)]
    fn foretell(&self, memory: &impl Memory, client: usize, queue: &mut [Queued; AHEAD]) -> Option<usize> {
        let (layout, mut count) = (self.layout?, 0);
        self.count.set(0);
        layout.each_waiting(memory, client, AHEAD, |queued| {
            let foretold = &self.foretold[count];
            foretold.name.set(queued.arg(memory, 0)?);
            foretold.last.set(queued.arg(memory, queued.argc - 1)?);
            foretold.count.set(queued.argc);
            queue[count] = queued;
            count += 1;
            Some(())
        })?;
        self.client.set((layout.id(memory, client)?, client));
        self.come.set(0);
        self.count.set(count);
        Some(count)
    }

    #[inline(never)]
    fn prove(&self, command: &Intercepted) {
        self.pause.update(|pause| (pause + 1) % PAUSE);
        if self.pause.get() == 1 && self.look_carefully(command).is_none() {
            self.give_up();
        }
    }

    /// `None` if an offset is wrong.
    fn look_carefully(&self, command: &Intercepted) -> Option<()> {
        let careful = self.careful.borrow();
        let (layout, memory, id) = (self.layout?, careful.as_ref()?, command.client_id()?);
        let client = layout.client(memory, command.address())?;
        (layout.id(memory, client)? == id).then_some(())?;
        if layout.waiting(memory, client)? < 2 {
            return Some(());
        }
        let size = client_info(id).and_then(|info| Ctx::on_database(info.database)).map(Ctx::database_size);
        // An empty database proves nothing: many words are zero.
        let Some(size @ 1..) = size else { return Some(()) };
        // Keys of a slot that is being imported are counted apart on one server, and not on the other.
        if layout.key_count(memory, layout.keys(memory, client)?)? != size {
            return self.in_cluster.then_some(());
        }
        self.foretell(memory, client, &mut [Queued::default(); AHEAD]).map(drop)
    }

    /// Whether this is the next command that was foretold.
    #[inline(always)]
    fn check(&self, command: &Intercepted) -> bool {
        if self.status.get() == Status::On {
            // SAFETY: the offsets are proven.
            let memory = &unsafe { Trusting::new() };
            if self.layout.and_then(|layout| layout.client(memory, command.address()))
                != Some(self.client.get().1)
            {
                return false;
            }
            if command.name().identity() == self.foretold[self.come.get()].name.get() {
                self.come.update(|come| come + 1);
                return true;
            }
        }
        self.check_closely(command)
    }

    #[cold]
    fn check_closely(&self, command: &Intercepted) -> bool {
        let careful = self.careful.borrow();
        let (Some(layout), Some(memory), (id, client)) = (self.layout, &*careful, self.client.get()) else {
            return false;
        };
        // A new connection may have the address of one that has gone, and a fake client the id of a connection.
        if command.client_id() != Some(id) || layout.client(memory, command.address()) != Some(client) {
            return false;
        }
        let Foretold { name, count, last } = &self.foretold[self.come.get()];
        let has_come = command.name().identity() == name.get()
            && command.count() >= count.get()
            && command.arg(count.get() - 1).identity() == last.get();
        if has_come {
            self.come.update(|come| come + 1);
            self.proofs.update(|proofs| proofs + u32::from(self.come.get() == self.count.get()));
            if self.proofs.get() >= PROOFS {
                self.status.set(Status::On);
            }
            return true;
        }
        // A command that a pause has put off passes the filter a second time.
        let mut next = None;
        layout.each_waiting(memory, client, AHEAD, |queued| {
            next = queued.arg(memory, 0);
            None
        });
        self.count.set(0);
        if next != Some(name.get()) {
            self.give_up();
        }
        false
    }

    #[cold]
    fn give_up(&self) {
        self.status.set(Status::Mismatch);
        self.count.set(0);
        log_warning(
            "the look-ahead is off: this server's structures are not as expected. Pipelines in namespaces are slower, and nothing else changes",
        );
    }
}

/// At an unload.
pub(super) fn close() {
    LOOKAHEAD.get().careful.take();
}
