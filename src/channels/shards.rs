//! Which shard channels this node serves.
//!
//! The server would route a module's command as it does one on keys: away from a replica, and away
//! from a slot that is being migrated. A shard channel is served by both, so the module routes.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::cluster;
use crate::error::{Error, Result, error};
use crate::host::{Ctx, Global};
use crate::namespace::slot_of;

/// A look at the cluster is trusted for this many times as long as it took.
const REUSE_FACTOR: u32 = 50;
const REUSE_AT_MOST: Duration = Duration::from_millis(100);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shard {
    /// In order.
    slots: Vec<RangeInclusive<u16>>,
    /// The ids of its other nodes.
    pub others: Vec<String>,
}

#[derive(Default)]
struct View {
    shard: RefCell<Rc<Shard>>,
    good_until: Cell<Option<Instant>>,
    has_changed: Cell<bool>,
}

static VIEW: Global<View> = Global::new();

impl Shard {
    /// This node's, from `CLUSTER NODES`.
    fn parse(nodes: &str) -> Option<Self> {
        let lines: Vec<Vec<&str>> = nodes
            .lines()
            .map(|line| line.split(' ').collect::<Vec<_>>())
            .filter(|fields| fields.len() >= 8)
            .collect();
        let is_myself = |fields: &[&str]| fields[2].split(',').any(|flag| flag == "myself");
        let primary_of = |fields: &[&'_ str]| if fields[3] == "-" { fields[0] } else { fields[3] }.to_owned();
        let primary = primary_of(lines.iter().find(|fields| is_myself(fields))?);
        let members = lines.iter().filter(|fields| primary_of(fields) == primary);
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let mut slots: Vec<_> =
            members.clone().flat_map(|fields| fields[8..].iter().filter_map(range)).collect();
        slots.sort_by_key(|range| *range.start());
        let others = members.filter(|fields| !is_myself(fields)).map(|fields| fields[0].to_owned()).collect();
        Some(Self { slots, others })
    }

    fn has(&self, slot: u16) -> bool {
        let next = self.slots.partition_point(|range| *range.end() < slot);
        self.slots.get(next).is_some_and(|range| range.contains(&slot))
    }
}

pub fn own() -> Rc<Shard> {
    let (view, now) = (VIEW.get(), Instant::now());
    if view.good_until.get().is_none_or(|until| now > until) {
        let nodes = Ctx::background().call(c"CLUSTER", &[b"NODES"]).map(|reply| reply.get().text());
        let shard = nodes.ok().and_then(|nodes| Shard::parse(&nodes)).unwrap_or_default();
        view.has_changed.update(|changed| changed || shard.slots != view.shard.borrow().slots);
        view.shard.replace(Rc::new(shard));
        view.good_until.set(Some(now + REUSE_AT_MOST.min(now.elapsed() * REUSE_FACTOR)));
    }
    view.shard.borrow().clone()
}

/// Whether this shard's slots have changed since the last call.
pub fn has_lost_slots() -> bool {
    own();
    VIEW.get().has_changed.take()
}

/// By the last look at the cluster. A prefix leaves a name in its slot.
pub fn serves(channel: &[u8]) -> bool {
    VIEW.get().shard.borrow().has(slot_of(channel))
}

/// Fails as the server would unless these channels are in one slot, and that is served here.
pub fn check_route<'n>(channels: impl Iterator<Item = &'n [u8]>) -> Result<()> {
    let mut slots = channels.map(slot_of);
    let Some(slot) = cluster::in_cluster().then(|| slots.next()).flatten() else { return Ok(()) };
    if slots.any(|other| other != slot) {
        return Err(Error::fixed("CROSSSLOT Keys in request don't hash to the same slot"));
    }
    if own().has(slot) {
        return Ok(());
    }
    VIEW.get().good_until.set(None);
    if own().has(slot) { Ok(()) } else { Err(redirection(slot)) }
}

/// `CLUSTER SLOTS` names each node as the server's own redirections do.
fn redirection(slot: u16) -> Error {
    let endpoint = || {
        let ranges = Ctx::background().call(c"CLUSTER", &[b"SLOTS"]).ok()?;
        let primary = ranges.get().items().find_map(|range| {
            let bounds = range.item(0)?.integer()?..=range.item(1)?.integer()?;
            range.item(2).filter(|_| bounds.contains(&slot.into()))
        })?;
        Some(error!("MOVED {slot} {}:{}", primary.item(0)?.text(), primary.item(1)?.integer()?))
    };
    endpoint().unwrap_or(Error::fixed("CLUSTERDOWN Hash slot not served"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_serves_the_slots_of_its_primary() {
        let nodes = "a :1@2 master - 0 0 1 connected 9 0-3 [3->-d] [20-<-d]\n\
                     b :1@2 myself,slave a 0 0 1 connected\n\
                     c :1@2 slave a 0 0 1 connected\n\
                     d :1@2 master - 0 0 2 connected 10-20\n";
        let shard = Shard::parse(nodes).unwrap();
        assert_eq!(shard.others, ["a", "c"]);
        assert_eq!([0, 3, 4, 9, 10, 20].map(|slot| shard.has(slot)), [true, true, false, true, false, false]);
    }
}
