//! The background scan that measures every account, and recounts those in doubt.
//!
//! A routine survey works for one slice in a hundred. An urgent one, for accounts that are new or
//! have missed something, runs at the speed of any other job.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::account::{Account, Trust};
use super::ledger::{activity, for_each_account, for_each_owner};
use crate::error::Result;
use crate::host::{Arg, CallFlags, Ctx, Global, SharedStr, Str};
use crate::keyspace::{Databases, Scan, Seen};
use crate::namespace::{Prefix, Stored};
use crate::tasks;

const ROUTINE_REST: Duration = Duration::from_millis(100);

/// Between two routine surveys, if tenants were active and if they were not. An ordinary user's
/// change to a tenant's key shows no sooner.
const ROUTINE_GAP: Duration = Duration::from_secs(2);
const IDLE_GAP: Duration = Duration::from_secs(300);

/// After an urgent survey, drift has to wait this many times its length for the next.
const BUDGET: u32 = 50;

#[derive(Default)]
struct Surveys {
    running: Cell<bool>,
    urgent: Cell<bool>,
    spoiled: Cell<bool>,
    /// When the last routine survey ended, and the activity when it began.
    last_routine: Cell<Option<(Instant, u64)>>,
    budget_spent_until: Cell<Option<Instant>>,
}

static SURVEYS: Global<Surveys> = Global::new();

struct Words([SharedStr; 3]);

impl Default for Words {
    fn default() -> Self {
        Self([b"USAGE".as_slice(), b"SAMPLES", b"32"].map(SharedStr::new))
    }
}

static WORDS: Global<Words> = Global::new();

/// `MEMORY USAGE` of a key, 0 if it is gone; `None` if this cluster node may not look at it.
pub fn measure(ctx: Ctx, key: Arg) -> Option<u64> {
    let [usage, samples, count] = WORDS.get().0.each_ref().map(SharedStr::share);
    let reply = ctx
        .call_with(c"MEMORY", CallFlags::empty(), &[usage.arg(), key, samples.arg(), count.arg()])
        .ok()
        .ok()?;
    Some(reply.get().integer().unwrap_or(0) as u64)
}

/// The number of keys under a prefix and their memory, by a scan of its own.
pub async fn measure_namespace(prefix: &Prefix, account: Option<&Account>) -> Result<(u64, u64)> {
    if account.and_then(Account::exact_counts).is_some_and(|counts| counts.is_empty()) {
        return Ok((0, 0));
    }
    let mut scan = Scan::new("usage", Databases::All, &prefix.pattern(b"*"));
    let (mut seen, mut keys, mut memory) = (Seen::default(), 0, 0);
    while let Some(batch) = scan.next().await? {
        for name in batch.names().filter(|name| seen.insert(batch.db, name)) {
            keys += 1;
            memory += measure(batch.ctx(), Str::new(name).arg()).unwrap_or(0);
        }
    }
    seen.release().await;
    account.inspect(|account| account.surveyed.set(memory));
    Ok((keys, memory))
}

/// Waits until an account that is new, or has a new quota, has its figures.
pub async fn surveyed(account: &Account) {
    let surveys = SURVEYS.get();
    tick();
    tasks::soon(|| !account.awaits_survey() || !(surveys.urgent.get() || surveys.running.get())).await;
}

pub(super) fn hurry() {
    SURVEYS.get().urgent.set(true);
}

pub(super) fn hurry_within_budget() {
    if SURVEYS.get().budget_spent_until.get().is_none_or(|until| Instant::now() >= until) {
        hurry();
    }
}

/// What the running survey has seen so far no longer holds.
pub(super) fn start_over() {
    SURVEYS.get().spoiled.set(true);
}

pub(super) fn tick() {
    let surveys = SURVEYS.get();
    let routine_is_due = || {
        surveys.last_routine.get().is_none_or(|(ended, seen)| {
            let mut in_doubt = false;
            ended.elapsed() > ROUTINE_GAP && {
                for_each_account(|account| in_doubt |= account.awaits_survey());
                in_doubt || seen != activity() || ended.elapsed() > IDLE_GAP
            }
        })
    };
    if !surveys.running.get() && (surveys.urgent.get() || routine_is_due()) {
        surveys.running.set(true);
        tasks::spawn(async {
            loop {
                run(surveys.urgent.take()).await;
                if !surveys.urgent.get() {
                    break surveys.running.set(false);
                }
            }
        });
    }
}

async fn run(urgent: bool) {
    let surveys = SURVEYS.get();
    let (started, activity) = (Instant::now(), activity());
    let mut accounts = Vec::new();
    for_each_account(|account| {
        if account.awaits_survey() || (!urgent && account.keys() > 0) {
            accounts.push(account.clone());
        }
    });
    accounts.iter().for_each(|account| begin(account));
    surveys.spoiled.set(false);
    let outcome = scan(&accounts, urgent).await;
    let complete = outcome == Ok(true);
    let leftovers: Vec<Seen> = accounts.iter().filter_map(|account| end(account, complete)).collect();
    if !urgent {
        surveys.last_routine.set(Some((Instant::now(), activity)));
    } else if outcome == Ok(false) {
        hurry();
    } else {
        surveys.budget_spent_until.set(Some(Instant::now() + started.elapsed() * BUDGET));
    }
    for seen in leftovers {
        seen.release().await;
    }
}

fn begin(account: &Account) {
    account.tally.set(Some(0));
    if account.trust.get() != Trust::Exact {
        account.trust.set(Trust::Recounting);
        account.census.replace(Some(Box::default()));
    }
    if let Some(gauge) = &mut *account.gauge.borrow_mut() {
        gauge.begin_survey();
    }
}

/// False if it was cut short.
async fn scan(accounts: &[Rc<Account>], urgent: bool) -> Result<bool> {
    let surveys = SURVEYS.get();
    let pattern = match accounts {
        [] => return Ok(true),
        [only] => only.prefix.pattern(b"*"),
        _ => b"*".into(),
    };
    let mut scan = Scan::new(if urgent { "recount" } else { "survey" }, Databases::All, &pattern);
    scan.rest = if urgent { Duration::ZERO } else { ROUTINE_REST };
    while let Some(batch) = scan.next().await? {
        if surveys.spoiled.get() || (!urgent && surveys.urgent.get()) {
            return Ok(false);
        }
        batch.names().for_each(|name| visit(batch.db, name));
    }
    Ok(!surveys.spoiled.get())
}

fn visit(db: i32, name: &[u8]) {
    let mut wanted = false;
    for_each_owner(Stored(name), |account| wanted |= account.tally.get().is_some());
    if !wanted {
        return;
    }
    let size = Ctx::on_database(db).and_then(|ctx| measure(ctx, Str::new(name).arg()));
    for_each_owner(Stored(name), |account| {
        account.tally.update(|tally| tally.map(|sum| sum + size.unwrap_or(0)));
        if let Some(census) = &mut *account.census.borrow_mut() {
            census.note(db, name, size != Some(0));
        }
        if let (Some(size), Some(gauge)) = (size, &mut *account.gauge.borrow_mut()) {
            gauge.record(gauge.id(db, name), size);
        }
    });
}

fn end(account: &Account, complete: bool) -> Option<Seen> {
    let (tally, census) = (account.tally.take(), account.census.take());
    if complete {
        account.surveyed.set(tally.unwrap_or(0));
        // An urgent survey that is waiting may be for a quota that changed during this one.
        account.unmeasured.update(|unmeasured| unmeasured && SURVEYS.get().urgent.get());
        if let Some(gauge) = &mut *account.gauge.borrow_mut() {
            gauge.end_survey();
        }
    }
    let census = census?;
    if complete {
        account.counts.replace(census.counts);
    }
    let is_exact = complete && account.trust.get() == Trust::Recounting;
    account.trust.set(if is_exact { Trust::Exact } else { Trust::Doubted });
    Some(census.seen)
}
