//! The registry on the cluster bus, for nodes that have missed a change.
//!
//! A few times a second each node sends one other a digest of its records, in buckets. Where the
//! two differ, they swap the records of those buckets.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::merge::{RECORDS_PER_MESSAGE, Update};
use super::record::Record;
use super::registry::{self, BUCKETS, bucket};
use crate::cluster::{self, Message};
use crate::host::{self, Global};
use crate::namespace::LayoutSettings;
use crate::{settings, tasks};

const EVERY: Duration = Duration::from_millis(150);

#[derive(Default)]
struct Gossip {
    sent_at: Cell<Option<Instant>>,
    round: Cell<usize>,
}

static GOSSIP: Global<Gossip> = Global::new();

#[derive(Serialize, Deserialize)]
struct Digest {
    layout: LayoutSettings,
    sums: [u64; BUCKETS],
    /// An answer gets none.
    is_answer: bool,
    /// Set in an answer from the node that takes the registry's changes.
    from_leader: bool,
}

impl Message for Digest {
    const NAME: &'static str = "digest";
}

impl Message for Update {
    const NAME: &'static str = "records";
}

pub fn listen() {
    cluster::deliver_to(on_digest);
    cluster::deliver_to(|_, update: Update| async { _ = update.learn().await });
}

pub fn push(node: Option<&str>, records: &[Record]) {
    cluster::send(node, &Update::of(records.to_vec()));
}

fn send_digest(node: &str, is_answer: bool) {
    let (layout, sums) = (settings::layout().settings().clone(), registry::sums());
    cluster::send(
        Some(node),
        &Digest { layout, sums, is_answer, from_leader: is_answer && cluster::leads() },
    );
}

pub fn tick() {
    let gossip = GOSSIP.get();
    if !cluster::in_cluster() || gossip.sent_at.get().is_some_and(|at| at.elapsed() < EVERY) {
        return;
    }
    gossip.sent_at.set(Some(Instant::now()));
    gossip.round.update(|round| round.wrapping_add(1));
    let peers = host::peers();
    if let Some(at) = gossip.round.get().checked_rem(peers.len()) {
        send_digest(&peers[at], false);
    }
}

async fn on_digest(sender: String, theirs: Digest) {
    let ours = registry::sums();
    let same_layout = theirs.layout == *settings::layout().settings();
    // Of two nodes that disagree, the wrong one is the one that has no records and does not lead.
    if !registry::has_logins() && (theirs.from_leader || theirs.sums != ours) {
        registry::compare_layout("the cluster", &theirs.layout);
    }
    if !theirs.is_answer && (!same_layout || theirs.sums != ours) {
        send_digest(&sender, true);
    }
    if !same_layout || theirs.sums == ours || registry::check_layout().is_err() {
        return;
    }
    let mut records = registry::all();
    records.retain(|record| theirs.sums[bucket(record)] != ours[bucket(record)]);
    for chunk in records.chunks(RECORDS_PER_MESSAGE) {
        push(Some(&sender), &chunk.iter().map(|record| Record::clone(record)).collect::<Vec<_>>());
        tasks::breathe().await;
    }
}
