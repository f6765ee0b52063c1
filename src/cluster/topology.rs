//! Who the shards are, from `CLUSTER NODES`.

use std::collections::BTreeMap;

use crate::error::{Error, Result, error};
use crate::host::migration;
use crate::host::{Ctx, State};
use crate::namespace::slot_of;

#[derive(Debug, PartialEq, Eq)]
pub struct Primary {
    pub id: String,
    pub address: String,
    hostname: String,
    pub is_myself: bool,
    pub failed: bool,
    owns_slot_zero: bool,
    /// Ranges, and for this node the slots on their way in or out.
    slots: Vec<String>,
}

impl Primary {
    /// As the server's own redirects name it.
    fn endpoint(&self) -> String {
        let (ip, port) = self.address.rsplit_once(':').unwrap_or_default();
        let host = match Ctx::background().server_text(b"cluster-preferred-endpoint-type").as_deref() {
            Some(b"hostname") if self.hostname.is_empty() => "?",
            Some(b"hostname") => &self.hostname,
            Some(b"unknown-endpoint") => "",
            _ => ip,
        };
        format!("{host}:{port}")
    }
}

#[inline]
pub fn in_cluster() -> bool {
    crate::settings::get().in_cluster.get()
}

/// The primaries that own slots or take them over.
pub fn primaries() -> Result<Vec<Primary>> {
    let nodes = Ctx::background().call(c"CLUSTER", &[b"NODES"])?.get().text();
    Ok(nodes.lines().filter_map(parse_node).collect())
}

fn parse_node(line: &str) -> Option<Primary> {
    let fields: Vec<&str> = line.split(' ').collect();
    let [id, address, flags, _, _, _, _, _, slots @ ..] = fields.as_slice() else { return None };
    let flagged = |flag| flags.split(',').any(|own| own == flag);
    // A failed primary that has lost its slots to a replica is no shard any more. A live one
    // without slots may be importing its first.
    let is_shard = flagged("master")
        && (!slots.is_empty() || !(flagged("fail") || flagged("fail?") || flagged("noaddr")));
    is_shard.then(|| Primary {
        id: (*id).to_owned(),
        address: address.split('@').next().unwrap_or(address).to_owned(),
        hostname: address.split(',').nth(1).unwrap_or_default().to_owned(),
        is_myself: flagged("myself"),
        failed: flagged("fail"),
        slots: slots.iter().map(|&range| range.to_owned()).collect(),
        owns_slot_zero: slots.iter().any(|range| range.split('-').next() == Some("0")),
    })
}

/// One node takes the changes to the registry, so that ids are unique: the primary of a standalone
/// server, or the owner of slot 0. The others send the client there.
pub fn require_leader() -> Result<()> {
    if !in_cluster() {
        return if Ctx::background().state().contains(State::REPLICA) {
            Err(Error::READ_ONLY)
        } else {
            Ok(())
        };
    }
    match primaries()?.into_iter().find(|primary| primary.owns_slot_zero) {
        Some(leader) if leader.is_myself => Ok(()),
        Some(leader) => Err(error!("MOVED 0 {}", leader.endpoint())),
        None => Err(Error::fixed("CLUSTERDOWN slot 0 has no owner, and its owner keeps the tenant registry")),
    }
}

pub(super) const RESHARDING: Error =
    Error::fixed("TRYAGAIN slots are being moved, so keys could be missed; try again afterwards");

pub type SlotOwners = BTreeMap<String, Vec<String>>;

pub fn slot_owners() -> Result<SlotOwners> {
    let shards = if in_cluster() { primaries()? } else { Vec::new() };
    Ok(shards
        .into_iter()
        .filter(|shard| !shard.slots.is_empty())
        .map(|shard| (shard.id, shard.slots))
        .collect())
}

/// Shards that each look at their keys at a moment of their own see every key only if none moves.
pub fn check_owners(before: &SlotOwners) -> Result<()> {
    if slot_owners()? == *before { Ok(()) } else { Err(RESHARDING) }
}

/// Whether an atomic migration is bringing keys to this node.
#[inline]
pub fn is_importing() -> bool {
    in_cluster() && migration::is_importing()
}

pub fn is_exporting() -> bool {
    in_cluster() && migration::is_exporting()
}

/// Whether this is such a key. Its source goes on writing to it, and nobody here may see or remove it.
#[inline]
pub fn is_arriving(key: &[u8]) -> bool {
    is_importing() && migration::is_imported(slot_of(key))
}

pub fn check_no_slot_moves() -> Result<()> {
    if is_importing()
        || is_exporting()
        || slot_owners()?.values().flatten().any(|range| range.starts_with('['))
    {
        Err(RESHARDING)
    } else {
        Ok(())
    }
}

pub fn leads() -> bool {
    require_leader().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_the_primaries_that_may_hold_keys() {
        let leader = parse_node("a 127.0.0.1:7000@17000,host myself,master - 0 0 1 connected 5 0-3").unwrap();
        assert_eq!(
            (leader.address.as_str(), leader.is_myself, leader.owns_slot_zero),
            ("127.0.0.1:7000", true, true)
        );
        assert!(!parse_node("b :1@2 master - 0 0 1 connected 10-20 [0-<-a]").unwrap().owns_slot_zero);
        assert!(parse_node("c :1@2 master,fail - 0 0 1 disconnected 30").unwrap().failed);
        assert_eq!(parse_node("d :1@2 master,fail - 0 0 1 disconnected"), None);
        assert_eq!(parse_node("e :1@2 slave a 0 0 1 connected"), None);
    }
}
