//! Measuring namespaces key by key: on request, in the background, and after a load.
//!
//! A routine survey works for one slice in a hundred at most, and expires the keys that it finds overdue. One for
//! a gauge that has missed keys runs at the speed of any other job.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::census::{self, ROUTINE_REST};
use super::ledger::LEDGER;
use super::space::Space;
use super::table;
use super::upkeep::Chore;
use super::walk::{Walk, steadily};
use crate::error::Result;
use crate::host::{Ctx, Event, Global, State};
use crate::keyspace::{Coverage, Databases};
use crate::usage::{Measured, Tally};
use crate::{cluster, tasks};

/// Namespaces with more keys have a lane of their own, so that small ones do not wait for them.
const LARGE: u64 = 10_000;

/// The rest between two slices in each lane: the urgent one, that of small namespaces, that of large ones
/// with limits, and that of large ones whose figures are only for show.
const RESTS: [Option<Duration>; 4] =
    [None, Some(ROUTINE_REST), Some(ROUTINE_REST), Some(ROUTINE_REST.saturating_mul(5))];

#[derive(Default)]
struct Surveys {
    /// Whether each lane is busy.
    lanes: [Cell<bool>; RESTS.len()],
    was_fed: Cell<bool>,
    search: Chore,
}

static SURVEYS: Global<Surveys> = Global::new();

struct Survey<'s> {
    space: &'s Space,
    walk: Walk,
    tally: Tally,
    activity: u64,
    doubts: u64,
}

impl<'s> Survey<'s> {
    fn begin(kind: &'static str, space: &'s Rc<Space>) -> Self {
        let walk = Walk::new(kind, space, Databases::All, b"*").frugally();
        let (activity, doubts) = (space.activity(), LEDGER.get().doubts.get());
        Self { space, walk, tally: Tally::begin(&space.account), activity, doubts }
    }

    fn step(&mut self) -> Result<bool> {
        self.walk.step(|db, key, state| self.tally.add(&self.space.account, db, key, state))
    }

    /// The number of keys that it has met, and their memory.
    fn end(self) -> (u64, u64) {
        self.space.upkeep.surveyed.set(Some((Instant::now(), self.activity)));
        self.space.upkeep.checked.set(Some(self.doubts));
        (self.tally.keys(), self.tally.end(&self.space.account) + self.space.account.scripts.get())
    }
}

async fn run(kind: &'static str, space: &Rc<Space>, rest: Option<Duration>) -> Result<(u64, u64)> {
    steadily(async || {
        census::filled(space).await?;
        let mut survey = Survey::begin(kind, space);
        while survey.step()? {
            survey.tally.publish_early(&space.account);
            tasks::pace(rest).await;
        }
        Ok(survey.end())
    })
    .await
}

/// The number of a namespace's keys and their memory, as they are now.
pub async fn measure_now(space: &Rc<Space>) -> Result<(u64, u64)> {
    run("usage", space, None).await
}

/// Waits until a namespace that is new, or has a new quota, has its figures.
pub async fn measured(space: &Rc<Space>) {
    if census::filled(space).await.is_ok() && space.account.measured.get() != Measured::Yes {
        _ = run("survey", space, None).await;
    }
}

/// Measures some of its keys at once, and all if it has no more than that.
pub(super) fn sample(space: &Rc<Space>, keys: u64, effort: Option<Duration>) {
    let deadline = effort.map(|effort| Instant::now() + effort);
    census::fill_now(space, deadline);
    let mut survey = Survey::begin("survey", space);
    while let Ok(has_more) = survey.step() {
        if !has_more {
            survey.end();
            return;
        }
        if survey.tally.keys() >= keys || deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return survey.tally.end_as_sample(&space.account);
        }
    }
}

/// A namespace's memory, for one who asks about it alone. If no survey has met any of its keys yet, a few are measured now.
pub fn memory_of(space: &Rc<Space>) -> u64 {
    if space.account.is_unsurveyed() {
        sample(space, 128, Some(Duration::from_micros(500)));
    }
    space.account.memory()
}

fn lane_of(space: &Space) -> Option<usize> {
    let account = &space.account;
    if account.coverage() != Coverage::Whole {
        return None;
    }
    if account.measured.get() != Measured::Yes {
        return Some(0);
    }
    (account.keys() > 0 && space.is_due_for_survey()).then(|| match account.keys() {
        ..=LARGE => 1,
        _ if space.is_guarded() => 2,
        _ => 3,
    })
}

fn tick() {
    let (surveys, state) = (SURVEYS.get(), Ctx::background().state());
    // The writes of a primary or of a migration have not passed the gauges.
    let is_importing = cluster::is_importing();
    let is_fed = state.contains(State::REPLICA) || is_importing;
    if surveys.was_fed.replace(is_fed) && !is_fed {
        table::select(|_| true).iter().for_each(|space| space.account.remeasure());
    }
    if state.contains(State::CLUSTER | State::REPLICA) || is_importing {
        return;
    }
    let mut due: [Vec<Rc<Space>>; RESTS.len()] = Default::default();
    let has_free_lane = |space: &Space| lane_of(space).is_some_and(|lane| !surveys.lanes[lane].get());
    for space in surveys.search.run(|| table::select(has_free_lane)) {
        lane_of(&space).inspect(|&lane| due[lane].push(space.clone()));
    }
    for (lane, spaces) in due.into_iter().enumerate().filter(|(_, spaces)| !spaces.is_empty()) {
        surveys.lanes[lane].set(true);
        tasks::spawn(async move {
            let rest = RESTS[lane];
            for space in &spaces {
                _ = run("survey", space, rest).await;
                tasks::pace(rest).await;
            }
            // While a cluster is down, no key can be measured.
            if spaces.iter().any(|space| space.account.measured.get() != Measured::Yes) {
                tasks::sleep(5 * ROUTINE_REST).await;
            }
            surveys.lanes[lane].set(false);
        });
    }
}

pub(super) fn on_server_event(event: &Event) {
    match event {
        Event::Tick => tick(),
        // Before the first client, so that quotas hold from its first command.
        Event::LoadingEnded if !Ctx::background().state().intersects(State::REPLICA | State::CLUSTER) => {
            let has_quota = |space: &Space| space.limits().maxmemory > 0 || space.limits().maxkeys > 0;
            for space in table::select(has_quota) {
                census::fill_now(&space, None);
                if space.account.measured.get() != Measured::Yes
                    && space.account.coverage() == Coverage::Whole
                {
                    sample(&space, u64::MAX, None);
                }
            }
        }
        _ => {}
    }
}
