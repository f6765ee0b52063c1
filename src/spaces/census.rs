//! The one scan of the server, which all namespaces that need a scan share.
//!
//! It fills new indexes, measures the namespaces that do without one, and notes the names of the
//! rest. Whoever waits for it drives it, so it also ends within a script.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::ledger::{self, LEDGER};
use super::space::Space;
use super::table::{self, route};
use super::upkeep::Chore;
use crate::error::Result;
use crate::host::{self, Event, Global, Str};
use crate::keyspace::{Coverage, Databases, Scan};
use crate::tasks;
use crate::usage::{Measured, Tally};

/// Between the slices of a round that only refreshes figures.
pub(super) const ROUTINE_REST: Duration = Duration::from_millis(100);

/// Unless someone waits, the next round starts after this many times the length of the last.
const GAP: u32 = 10;

struct Round {
    scan: Scan,
    members: Vec<Rc<Space>>,
    started: Instant,
    /// The ledger's figures at the start.
    doubts: u64,
    losses: u64,
}

#[derive(Default)]
struct Census {
    round: RefCell<Option<Round>>,
    is_urgent: Cell<bool>,
    is_driven: Cell<bool>,
    search: Chore,
    rests_until: Cell<Option<Instant>>,
}

static CENSUS: Global<Census> = Global::new();

fn begin() -> Round {
    let ledger = LEDGER.get();
    let members = table::select(|space| space.account.coverage() != Coverage::Whole);
    for space in &members {
        let is_counted = space.account.coverage() == Coverage::Counted;
        space.upkeep.in_census.set(true);
        space.upkeep.tally.replace(is_counted.then(|| Box::new(Tally::begin(&space.account))));
        if is_counted {
            space.upkeep.surveyed.set(Some((Instant::now(), space.activity())));
        }
    }
    CENSUS.get().is_urgent.set(ledger.wants_census.take());
    let pattern = match &members[..] {
        [only] if ledger::has_seen_keyspace() => only.prefix.pattern(b"*"),
        _ => b"*".into(),
    };
    let scan = Scan::new("census", Databases::All, &pattern);
    Round { scan, members, started: Instant::now(), doubts: ledger.doubts.get(), losses: ledger.losses.get() }
}

fn visit(db: i32, name: &[u8]) {
    let route = route(name);
    ledger::note_unclaimed(&route);
    for space in route.spaces() {
        space.account.index_mut().found(db, space.logical(name));
        if let Some(mut tally) = space.upkeep.tally.take() {
            let key = Str::new(name);
            if let Some(state) = host::Ctx::on_database(db).and_then(|ctx| ctx.peek(key.arg())) {
                tally.add(&space.account, db, key.arg(), state);
            }
            space.upkeep.tally.replace(Some(tally));
        }
    }
}

fn end(round: Round) {
    for space in round.members {
        let tally = space.upkeep.tally.take();
        if space.upkeep.in_census.take() {
            match tally {
                Some(tally) => _ = tally.end(&space.account),
                None => space.account.index_mut().cover(Coverage::Whole),
            }
            space.upkeep.checked.set(Some(round.doubts));
        }
    }
    LEDGER.get().losses_made_good.set(round.losses);
    let rest = if CENSUS.get().is_urgent.get() { round.started.elapsed() * GAP } else { Duration::ZERO };
    CENSUS.get().rests_until.set(Some(Instant::now() + rest));
}

/// Looks at the next few keys, in a new round if none is running.
fn step() -> Result<()> {
    let census = CENSUS.get();
    let mut round = census.round.take().unwrap_or_else(begin);
    let batch = round.scan.step().inspect_err(|_| LEDGER.get().wants_census.set(true))?;
    match batch {
        Some(batch) => {
            batch.names().for_each(|name| visit(batch.db, name));
            census.round.replace(Some(round));
        }
        None => end(round),
    }
    Ok(())
}

pub(super) async fn drive_until(is_done: impl Fn() -> bool) -> Result<()> {
    while !is_done() {
        step()?;
        tasks::breathe().await;
    }
    Ok(())
}

/// Waits until the index names every key, or has been given up.
pub(super) async fn filled(space: &Space) -> Result<()> {
    drive_until(|| space.account.coverage() != Coverage::Partial).await
}

/// Goes as far towards that as it can by the deadline.
pub(super) fn fill_now(space: &Space, deadline: Option<Instant>) {
    let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
    while space.account.coverage() == Coverage::Partial && has_time() && step().is_ok() {}
}

fn is_wanted() -> bool {
    let is_due = |space: &Space| space.account.coverage() == Coverage::Counted && space.is_due_for_survey();
    let due = CENSUS.get().search.run(|| table::select(is_due));
    let is_unknown = |space: &Rc<Space>| {
        space.account.measured.get() != Measured::Yes || space.upkeep.checked.get().is_none()
    };
    LEDGER.get().wants_census.update(|wanted| wanted || due.iter().any(is_unknown));
    LEDGER.get().wants_census.get() || !due.is_empty()
}

pub(super) fn on_server_event(event: &Event) {
    let census = CENSUS.get();
    if ledger::renumbering(event).is_some() {
        // The scan starts over by itself, but a tally cannot.
        for space in census.round.borrow().iter().flat_map(|round| &round.members) {
            if space.upkeep.tally.take().is_some() {
                space.upkeep.in_census.set(false);
            }
        }
    }
    if !matches!(event, Event::Tick) || census.is_driven.get() {
        return;
    }
    let has_rested = census.rests_until.get().is_none_or(|until| Instant::now() >= until);
    if census.round.borrow().is_some() || (has_rested && is_wanted()) {
        census.is_driven.set(true);
        tasks::spawn(async {
            while step().is_ok() && census.round.borrow().is_some() {
                let is_routine = !census.is_urgent.get() && !LEDGER.get().wants_census.get();
                tasks::pace(is_routine.then_some(ROUTINE_REST)).await;
                if census.round.borrow().is_none() {
                    break;
                }
            }
            census.is_driven.set(false);
        });
    }
}
