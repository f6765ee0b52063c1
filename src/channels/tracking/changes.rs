//! From reads to the tables, and from changes to invalidations.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::table::{Broadcast, Reader, Readers};
use super::tracker::Tracker;
use super::trackers::{self, Table};
use crate::channels::frames::Frames;
use crate::channels::subscriptions;
use crate::host::{self, Arg, Ctx, Global, KeyEvents, KeyListener, Str};
use crate::spaces::{self, Space};

/// Keys that a full table may give up for each that it takes, and at each tick.
const TRIMMED_PER_READ: usize = 4;
const TRIMMED_PER_TICK: usize = 2000;

type ShowsThrough = fn(&Space, &[u8]) -> bool;

#[derive(Default)]
struct Round {
    is_listening: Cell<bool>,
    /// `tracking-table-max-keys`, which holds for each namespace.
    most_keys: Cell<usize>,
    shows_through: Cell<Option<ShowsThrough>>,
    open: RefCell<HashMap<u64, Rc<Tracker>>>,
    broadcasts: RefCell<Vec<Rc<Broadcast>>>,
    /// Stored keys that may change without an event, by the client that writes them.
    expected: RefCell<HashMap<Option<u64>, Vec<Str>>>,
}

static ROUND: Global<Round> = Global::new();

/// From the first tracking connection on. A class of a future server counts as a change.
pub fn listen() {
    if !ROUND.get().is_listening.replace(true) {
        let unchanged = b"KEmnocSTIV".iter().filter_map(|&letter| KeyEvents::from_letters(&[letter]));
        Ctx::background().listen_to_keys::<Changes>(!unchanged.fold(KeyEvents::LOADED, KeyEvents::union));
        read_limit();
    }
}

pub fn read_limit() {
    let most = Ctx::background().server_setting(b"tracking-table-max-keys").filter(|&most| most > 0);
    ROUND.get().most_keys.set(most.map_or(usize::MAX, |most| most as usize));
}

/// Takes the stored keys of a command of that connection, or of a call of its script.
pub fn note_keys<'k>(client: u64, space: &Rc<Space>, is_read: bool, keys: impl Iterator<Item = Arg<'k>>) {
    let Some(tracker) = trackers::find(client) else { return };
    if tracker.open() {
        ROUND.get().open.borrow_mut().insert(client, tracker.clone());
    }
    if !is_read {
        return keys.for_each(|key| tracker.note_write(key));
    }
    let Some(reader) = tracker.reader() else { return };
    let table = trackers::table_for(space, client);
    // What a script is sent goes after its reply, so its earlier reads need not stay. Beside a slow
    // script, the server would append this connection's invalidations to that script's reply.
    if !host::is_yielding() {
        trim(&table, TRIMMED_PER_READ, host::script_is_running().then_some(client));
    }
    for key in keys.filter_map(|key| space.prefix.strip(key.bytes())) {
        table.keys.borrow_mut().add(key.bytes(), reader);
    }
}

fn trim(table: &Table, effort: usize, done_reading: Option<u64>) {
    for _ in (0..effort).take_while(|_| table.keys.borrow().is_over(ROUND.get().most_keys.get())) {
        let Some((key, mut readers)) = table.keys.borrow_mut().take_oldest() else { return };
        let frames = one_key(&key);
        readers.retain(|reader| {
            let Some(tracker) = trackers::find(reader.client) else { return false };
            let stays = tracker.is_still_reading(*reader) && done_reading != Some(reader.client);
            if !stays {
                tracker.send(frames.bytes());
            }
            stays
        });
        table.keys.borrow_mut().put(key, readers);
    }
}

fn one_key(key: &[u8]) -> Frames {
    let mut frames = Frames::default();
    frames.array([key].into_iter());
    frames
}

struct Changes;

impl KeyListener for Changes {
    fn on_key_event(_ctx: Ctx, _class: KeyEvents, _event: &[u8], key: Arg) {
        changed(key);
    }
}

#[inline]
fn changed(key: Arg) {
    if !trackers::is_in_use() {
        return;
    }
    let stored = key.bytes();
    for (table, logical) in trackers::tables_around(stored) {
        let space = &table.space;
        let is_concerned = if stored.len() - logical.len() == space.prefix.bytes().len() {
            !space.shadow || holds(space, stored)
        } else {
            space.reads_through()
                && ROUND
                    .get()
                    .shows_through
                    .get()
                    .is_some_and(|ask| ask(space, &space.prefix.pattern(logical)))
        };
        if !is_concerned || space.check_open().is_err() {
            continue;
        }
        let entry = table.keys.borrow_mut().take(logical);
        if let Some((name, readers)) = entry {
            let still_reading = tell(readers, &name, key);
            table.keys.borrow_mut().put(name, still_reading);
        }
        for (broadcast, _) in table.broadcasts.borrow().by_prefix.around(logical) {
            let mut changed = broadcast.changed.borrow_mut();
            if changed.is_empty() {
                ROUND.get().broadcasts.borrow_mut().push(broadcast.clone());
            }
            changed.insert(logical.into(), author_of(key));
        }
    }
}

fn holds(space: &Space, stored: &[u8]) -> bool {
    spaces::owners(stored).any(|owner| owner.id == space.id)
}

/// Takes the question whether production may show through a stored key of a shadow namespace.
pub fn learn_read_through(shows_through: ShowsThrough) {
    ROUND.get().shows_through.set(Some(shows_through));
}

fn author_of(key: Arg) -> Option<u64> {
    ROUND
        .get()
        .open
        .borrow()
        .values()
        .find(|tracker| tracker.has_written(key))
        .map(|tracker| tracker.connection.id)
}

/// Returns the readers that have to stay.
fn tell(mut readers: Readers, logical: &[u8], key: Arg) -> Readers {
    let frames = one_key(logical);
    readers.retain(|reader| {
        let tracker = trackers::find(reader.client).filter(|tracker| !tracker.options.borrow().broadcast);
        tracker.is_some_and(|tracker| {
            if !tracker.has_written(key) {
                tracker.send(frames.bytes());
            }
            tracker.is_still_reading(*reader)
        })
    });
    readers
}

/// Takes the stored keys that another module's command is about to write. Not all of those raise events.
pub fn expect_change<'k>(client: Option<u64>, keys: impl Iterator<Item = Arg<'k>>) {
    ROUND.get().expected.borrow_mut().entry(client).or_default().extend(keys.map(Arg::hold));
}

/// When the server has run the commands of a round, and before it sends their replies.
#[inline]
pub fn end_round() {
    let round = ROUND.get();
    if !round.is_listening.get() || host::is_yielding() {
        return;
    }
    if !round.expected.borrow().is_empty() && !host::is_paused() {
        let may_be_queued = |client: u64| host::client_info(client).is_some_and(|info| info.in_transaction);
        let (later, done): (HashMap<_, _>, HashMap<_, _>) =
            round.expected.take().into_iter().partition(|(client, _)| client.is_some_and(may_be_queued));
        round.expected.replace(later);
        done.values().flatten().for_each(|key| changed(key.arg()));
    }
    round.open.borrow_mut().retain(|_, tracker| {
        let stays = tracker.may_run_later.get() && trackers::find(tracker.connection.id).is_some();
        if !stays {
            tracker.close();
        }
        stays
    });
    round.broadcasts.take().iter().for_each(|broadcast| send_broadcast(broadcast));
}

fn send_broadcast(broadcast: &Broadcast) {
    let changed = broadcast.changed.take();
    let frames_without = |author: Option<u64>| {
        let keys = changed.iter().filter(|&(_, &own)| own.is_none() || own != author).map(|(key, _)| &**key);
        keys.clone().next().map(|_| {
            let mut frames = Frames::default();
            frames.array(keys);
            frames
        })
    };
    let everything = frames_without(None);
    let listening: Vec<_> =
        broadcast.clients.borrow().iter().filter_map(|&client| trackers::find(client)).collect();
    for tracker in listening {
        if !tracker.may_hear_broadcasts() {
            trackers::close(tracker.connection.id);
            continue;
        }
        let own = tracker.options.borrow().no_loop.then(|| frames_without(Some(tracker.connection.id)));
        own.as_ref().unwrap_or(&everything).as_ref().inspect(|frames| tracker.send(frames.bytes()));
    }
}

fn clear(table: &Table) {
    let is_open = |reader: Reader| {
        trackers::find(reader.client).is_some_and(|tracker| tracker.is_still_reading(reader))
    };
    table.keys.borrow_mut().retain(is_open);
}

fn invalidate_all(table: &Table) {
    clear(table);
    table
        .clients
        .borrow()
        .iter()
        .filter_map(|&client| trackers::find(client))
        .for_each(|tracker| tracker.invalidate_all());
}

/// Tells each client that may have cached keys of this namespace to drop all that it has.
pub fn flushed(space: &Space) {
    let flushed = space.prefix.bytes();
    let is_hit = |table: &&Rc<Table>| {
        holds(space, table.space.prefix.bytes())
            || holds(&table.space, flushed)
            || (table.space.reads_through() && table.space.production.bytes() == flushed)
    };
    trackers::tables().iter().filter(is_hit).for_each(|table| invalidate_all(table));
}

/// The server has told the clients itself, but for the subscribers that it does not know as such.
pub fn server_flushed() {
    for target in trackers::all().iter().filter_map(|tracker| tracker.options.borrow().redirect) {
        subscriptions::take_redirected(target, b"$-1\r\n");
    }
    trackers::tables().iter().for_each(|table| clear(table));
}

/// For when any key may have changed, in the shadow or anywhere.
pub fn invalidate_everything(in_shadow_alone: bool) {
    let tables = trackers::tables();
    tables
        .iter()
        .filter(|table| table.space.shadow || !in_shadow_alone)
        .for_each(|table| invalidate_all(table));
}

pub fn tick() {
    for table in trackers::tables() {
        if table.space.check_open().is_err() {
            let clients = table.clients.borrow().clone();
            clients.into_iter().for_each(trackers::close);
        }
        trim(&table, TRIMMED_PER_TICK, None);
    }
}
