//! The list behind `NS.JOBS`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use crate::host::{Global, Value};

pub struct Progress {
    kind: &'static str,
    pattern: Vec<u8>,
    started: Instant,
    /// Keys that the job has to look at, and about how many it has.
    pub total: Cell<u64>,
    pub scanned: Cell<u64>,
    matched: Cell<u64>,
}

impl Progress {
    pub fn advance(&self, scanned: u64, matched: u64) {
        self.scanned.update(|sum| sum + scanned);
        self.matched.update(|sum| sum + matched);
    }
}

#[derive(Default)]
struct Jobs {
    last_id: Cell<u64>,
    running: RefCell<BTreeMap<u64, Rc<Progress>>>,
}

static JOBS: Global<Jobs> = Global::new();

/// An entry in the list, for as long as it lives.
pub struct Job {
    id: u64,
    pub progress: Rc<Progress>,
}

impl Job {
    pub fn start(kind: &'static str, pattern: &[u8]) -> Self {
        let jobs = JOBS.get();
        let id = jobs.last_id.get() + 1;
        jobs.last_id.set(id);
        let progress = Rc::new(Progress {
            kind,
            pattern: pattern.to_vec(),
            started: Instant::now(),
            total: Cell::new(0),
            scanned: Cell::new(0),
            matched: Cell::new(0),
        });
        jobs.running.borrow_mut().insert(id, progress.clone());
        Self { id, progress }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        JOBS.get().running.borrow_mut().remove(&self.id);
    }
}

pub fn job_count() -> usize {
    JOBS.get().running.borrow().len()
}

pub fn list_jobs() -> Value {
    let describe = |(&id, job): (&u64, &Rc<Progress>)| {
        let scanned = job.scanned.get().min(job.total.get());
        Value::Map(vec![
            ("id", id.into()),
            ("type", job.kind.into()),
            ("pattern", job.pattern.as_slice().into()),
            ("scanned", scanned.into()),
            ("total", job.total.get().into()),
            ("matched", job.matched.get().into()),
            ("percent", (scanned * 100 / job.total.get().max(1)).into()),
            ("elapsed_ms", (job.started.elapsed().as_millis() as u64).into()),
        ])
    };
    Value::Array(JOBS.get().running.borrow().iter().map(describe).collect())
}
