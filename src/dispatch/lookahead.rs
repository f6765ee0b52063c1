//! Names the stored keys of a connection's queued commands, for the server to prefetch.
//!
//! A wrong guess costs time and nothing else. So a queued command is taken to go where the running
//! one does, unless it names another tenant.

use crate::host::lookahead::{Prefetch, Queue};
use crate::host::{Arg, Intercepted};
use crate::namespace::slot_of;
use crate::rewrite::{Args, Catalogue, Kind, Spec, find_keys};
use crate::spaces::{self, Space};
use crate::{cluster, settings};

/// For a connection's command without its wrappers, before its keys get their prefix.
#[inline(always)]
pub fn prefetch(command: &Intercepted, spec: &Spec, space: &Space, catalogue: &Catalogue) {
    if settings::get().lookahead.get() {
        command.look_ahead(|queue, keys| choose(command, spec, space, catalogue, &queue, keys));
    }
}

fn choose(
    running: &Intercepted,
    spec: &Spec,
    space: &Space,
    catalogue: &Catalogue,
    queue: &Queue,
    keys: &mut Prefetch,
) {
    let by_slot = cluster::in_cluster();
    add_keys(keys, running, spec, space, by_slot);
    for args in queue.commands() {
        let Ok(request) = catalogue.request(catalogue.find(args.at(0)), args) else { continue };
        let tenant = request.route.tenant_at.map(|at| args.at(at));
        let args: &[Arg] = &args[request.start..];
        match tenant.filter(|&tenant| Some(tenant) != space.tenant.as_deref()) {
            None => add_keys(keys, args, request.spec, space, by_slot),
            Some(other) => {
                spaces::find(other, space.shadow)
                    .inspect(|other| add_keys(keys, args, request.spec, other, by_slot));
            }
        }
    }
}

#[inline(always)]
fn add_keys(keys: &mut Prefetch, args: &(impl Args + ?Sized), spec: &Spec, space: &Space, by_slot: bool) {
    // A stored key has the slot of its logical name.
    let mut add = |name: &[u8]| {
        let slot = if by_slot { slot_of(name) } else { 0 };
        keys.add(space.prefix.bytes(), name, slot)
            && (!space.reads_through() || keys.add(space.production.bytes(), name, slot))
    };
    if !matches!(spec.rule.kind, Kind::Data | Kind::Script) || !spec.accepts(args.count()) {
        return;
    }
    if spec.only_key(args.count()).is_some() {
        add(args.at(1));
    } else {
        find_keys(spec, args).keys().all(|(index, _)| add(args.at(index)));
    }
}
