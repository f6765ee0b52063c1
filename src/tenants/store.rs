//! The thread that writes the registry, so that no client waits for a disk but the one that asked.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;

use super::file::Contents;
use super::journal::Journal;
use super::record::Record;
use crate::error::{Error, Result, error};
use crate::host::{self, Global};
use crate::{settings, tasks};

const RETRY_AFTER: Duration = Duration::from_secs(10);

const WRITER_GONE: Error =
    Error::fixed("ERR the thread that writes the registry has failed; restart the server");

type Outcome = Arc<OnceCell<Result<()>>>;

struct Order {
    records: Vec<Record>,
    keep: bool,
    outcome: Outcome,
}

#[derive(Default)]
struct Store {
    /// Until the first write, which starts the thread.
    journal: RefCell<Option<Journal>>,
    writer: RefCell<Option<(mpsc::Sender<Order>, JoinHandle<()>)>>,
    /// Of the last order.
    last: RefCell<Option<Outcome>>,
    /// Records from other nodes are in memory and not on disk.
    failed_at: Cell<Option<Instant>>,
    /// Or has found records, so that there should be a file.
    has_written: Cell<bool>,
    path: RefCell<PathBuf>,
}

static STORE: Global<Store> = Global::new();

pub fn open() -> Result<Contents> {
    let journal = Journal::open(settings::registry_file()?, settings::layout().settings())?;
    let contents =
        Contents { layout: journal.contents.layout.clone(), records: journal.contents.records.clone() };
    STORE.get().has_written.set(!contents.records.is_empty());
    STORE.get().path.replace(settings::registry_file()?);
    STORE.get().journal.replace(Some(journal));
    Ok(contents)
}

/// Whether there are records that a restart would not find in the file.
pub fn is_missing() -> bool {
    let store = STORE.get();
    store.failed_at.get().is_some() || (store.has_written.get() && !store.path.borrow().exists())
}

pub fn close() {
    drop(STORE.get().journal.take());
    if let Some((orders, thread)) = STORE.get().writer.take() {
        drop(orders);
        _ = thread.join();
    }
}

/// Saves a change that is made only if this succeeds.
pub async fn save(records: Vec<Record>) -> Result<()> {
    outcome_of(send(records, false)?).await
}

/// Starts to save a change that holds already. If that fails, it is tried again later.
pub fn remember(records: Vec<Record>) -> impl Future<Output = Result<()>> {
    let sent = send(records, true);
    async move {
        let outcome = async { outcome_of(sent?).await }.await;
        let failed_before = STORE.get().failed_at.replace(outcome.is_err().then(Instant::now)).is_some();
        if let (Err(cause), false) = (&outcome, failed_before) {
            host::log_warning(&format!("{}; a restart would lose changes", cause.reason()));
        }
        outcome
    }
}

/// Holds the server up until all that was sent is on disk.
pub fn wait_for_disk() {
    while STORE.get().last.borrow().as_ref().is_some_and(|last| !is_over(last)) {
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn tick() {
    let failed_at = &STORE.get().failed_at;
    if failed_at.get().is_some_and(|at| at.elapsed() > RETRY_AFTER) {
        failed_at.set(Some(Instant::now()));
        tasks::spawn(async { _ = remember(Vec::new()).await });
    }
}

fn send(records: Vec<Record>, keep: bool) -> Result<Outcome> {
    let store = STORE.get();
    if let Some(journal) = store.journal.take() {
        store.writer.replace(Some(start_writer(journal)?));
    }
    let outcome = Outcome::default();
    let order = Order { records, keep, outcome: outcome.clone() };
    store.writer.borrow().as_ref().and_then(|(orders, _)| orders.send(order).ok()).ok_or(WRITER_GONE)?;
    store.last.replace(Some(outcome.clone()));
    Ok(outcome)
}

fn is_over(outcome: &Outcome) -> bool {
    outcome.get().is_some()
        || STORE.get().writer.borrow().as_ref().is_none_or(|(_, thread)| thread.is_finished())
}

async fn outcome_of(outcome: Outcome) -> Result<()> {
    // Always waits once, so that what follows a save never runs inside a client's command: it may
    // close that very client.
    let mut waited = false;
    tasks::soon(|| std::mem::replace(&mut waited, true) && is_over(&outcome)).await;
    outcome.get().cloned().unwrap_or(Err(WRITER_GONE)).inspect(|()| STORE.get().has_written.set(true))
}

fn start_writer(mut journal: Journal) -> Result<(mpsc::Sender<Order>, JoinHandle<()>)> {
    let (orders, inbox) = mpsc::channel::<Order>();
    let work = move || {
        for Order { records, keep, outcome } in inbox {
            outcome.get_or_init(|| journal.write(records, keep));
            host::wake_main_thread(&(tasks::run_slice as fn()));
        }
    };
    let thread = thread::Builder::new().name("ns_registry".into()).spawn(work);
    Ok((
        orders,
        thread.map_err(|cause| error!("ERR cannot start the thread that writes the registry: {cause}"))?,
    ))
}
