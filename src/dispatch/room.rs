//! Whether a namespace has room for a write or a transaction, and booking what is let in.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::argv::Argv;
use super::call::{Call, Origin};
use crate::error::Result;
use crate::host::{self, Arg, Ctx, Global, KeyState, Str};
use crate::policy::{Claim, Write};
use crate::spaces::Space;
use crate::usage::Need;
use crate::{cluster, shadow};

#[inline(always)]
pub fn look(db: i32, key: Arg) -> Option<KeyState> {
    Ctx::on_database(db)?.peek(key)
}

/// The full verdict. `peak` is the most memory that the write may take while it runs.
#[inline(always)]
pub fn admit(space: &Space, need: Need, peak: u64, may_measure: bool) -> Result<()> {
    if may_measure {
        space.for_each_account(
            #[inline(always)]
            |account| account.settle_before(need.bytes),
        );
    }
    if space.shadow {
        shadow::admit(need, peak)?;
    }
    space.account().map_or(Ok(()), |account| account.admit(need))
}

/// `in_command` is false only in the filter, for a command of a connection.
#[inline(always)]
pub fn admit_write(call: &Call, args: &(impl Argv + ?Sized), write: &Write, in_command: bool) -> Result<()> {
    let (space, mut need) = (&*call.space, write.need);
    let batch = match &call.origin {
        Origin::Script(batch) | Origin::Batched(batch) => Some(batch),
        _ => None,
    };
    let is_let_in = matches!(call.origin, Origin::Transaction)
        || batch.is_some_and(|batch| batch.let_in.get() == Some(space.id));
    if need.grows && !is_let_in {
        need.new_keys = need.new_keys.max(batch.map_or(0, |batch| batch.missing_keys));
    }
    if need.new_keys > 0 && any_reserved() {
        let own = write.created().map(|key| (key.db, args.at(key.index))).collect();
        need.new_keys +=
            reserved(space, matches!(call.origin, Origin::Transaction).then_some(call.client), own);
    }
    if is_let_in {
        // Memory may overshoot, so that it is not cut off halfway. The number of keys never does.
        if space.shadow {
            shadow::admit_further(need, write.peak)?;
        }
        return space.account().map_or(Ok(()), |account| account.admit(Need { grows: false, ..need }));
    }
    admit(space, need, write.peak, !(in_command && cluster::in_cluster()))?;
    if let Some(batch) = batch {
        // Not if it is far over a limit already: a delete at the start of each script would then let it grow without end.
        let mut is_far_over = false;
        space.for_each_account(|account| is_far_over |= account.is_far_over());
        batch.let_in.set(Some(space.id).filter(|_| !is_far_over));
    }
    Ok(())
}

/// Books a write. Its keys are measured later, if at all.
#[inline(always)]
pub fn book(call: &Call, args: &(impl Argv + ?Sized), write: &Write) {
    if call.space.shadow {
        shadow::charge(write.whole(call.spec, args).at_most(0));
    }
    for target in &write.targets {
        let (key, name) = (args.string(target.index), args.at(target.index));
        let touch = write.touch(call.spec, args, target);
        let before = || if write.blind { look(target.db, key) } else { target.state };
        call.space.for_each_account(
            #[inline(always)]
            |account| account.touch(target.db, (key, name), touch, before),
        );
    }
}

/// A namespace in which a transaction has queued commands.
struct Entered {
    space: Rc<Space>,
    /// Whether it judged writes, and set TTLs, when the first was queued.
    rules: (bool, bool),
    claim: Option<Box<Claim<Str>>>,
}

fn rules(space: &Space) -> (bool, bool) {
    (space.is_guarded(), space.ttl_policy().is_some())
}

/// All that a transaction needs, in the order of its namespaces' ids. Nearly every one has just one.
#[derive(Default)]
pub struct Claims(SmallVec<[Entered; 1]>);

/// The claims of transactions that were let in at `EXEC` and may not have run yet, by client.
static RESERVED: Global<RefCell<Vec<(u64, Claims)>>> = Global::new();

impl Claims {
    /// Notes a command in this namespace, and returns its claim.
    #[inline]
    fn entered(&mut self, space: &Rc<Space>) -> &mut Entered {
        let at = self.0.binary_search_by_key(&space.id, |entered| entered.space.id).unwrap_or_else(|at| {
            self.0.insert(at, Entered { space: space.clone(), rules: rules(space), claim: None });
            at
        });
        &mut self.0[at]
    }

    #[inline]
    pub fn enter(&mut self, space: &Rc<Space>) {
        self.entered(space);
    }

    /// Judges a write together with those that were queued before it.
    pub fn queue(
        &mut self,
        call: &Call,
        args: &(impl Argv + ?Sized),
        write: &Write,
        in_place: bool,
    ) -> Result<()> {
        let claim = self.entered(&call.space).claim.get_or_insert_default();
        claim.add(call.spec, args, write, in_place, |index| args.string(index).hold());
        admit(&call.space, claim.need(), claim.need().bytes, true)
    }

    /// Judges them all again at `EXEC`, and books the writes in place. If others may run before all is done,
    /// the room for its keys stays `reserved` until the server has ended the transaction.
    pub fn commit(self, client: u64, reserve: bool) -> bool {
        if !self.0.iter().all(|entered| entered.has_room(client)) {
            return false;
        }
        for Entered { space, claim, .. } in &self.0 {
            for key in claim.iter().flat_map(|claim| claim.keys()) {
                let (name, Some(touch)) = (key.name.arg(), key.in_place) else { continue };
                space.for_each_account(|account| {
                    account.touch(key.db, (name, name.bytes()), touch, || look(key.db, name))
                });
            }
        }
        if reserve
            && self.0.iter().any(|entered| entered.claim.is_some() && entered.space.limits().maxkeys > 0)
        {
            RESERVED.get().borrow_mut().push((client, self));
        }
        true
    }
}

impl Entered {
    fn has_room(&self, client: u64) -> bool {
        let space = &*self.space;
        // Writes that were queued under laxer rules have not been judged or given TTLs.
        if space.check_open().is_err() || rules(space) > self.rules {
            return false;
        }
        let Some(claim) = &self.claim else { return true };
        let is_missing = |db, name: &Str| look(db, name.arg()).is_none();
        let mut need = claim.need();
        if any_reserved() || host::is_paused() || host::is_yielding() {
            // Its own deletes give it no credit, since others may get to those keys first.
            let missing = claim.reserved().filter(|key| is_missing(key.db, &key.name));
            let own: HashSet<_> = missing.map(|key| (key.db, key.name.bytes())).collect();
            need.new_keys =
                if own.is_empty() { 0 } else { own.len() as u64 + reserved(space, Some(client), own) };
        } else if !space
            .account()
            .is_none_or(|account| account.is_far_from_limits(0, claim.keys().len() as u64))
        {
            need = claim.need_now(|key| !is_missing(key.db, &key.name));
        }
        admit(space, need, need.bytes, true).is_ok()
    }
}

#[inline(always)]
pub fn any_reserved() -> bool {
    !RESERVED.get().borrow().is_empty()
}

/// The number of missing keys for which room is reserved, beside those in `counted` and those of the client `except`.
#[cold]
fn reserved(space: &Space, except: Option<u64>, counted: HashSet<(i32, &[u8])>) -> u64 {
    let mut held = RESERVED.get().take();
    held.retain(|&(client, _)| host::client_info(client).is_some_and(|info| info.in_transaction));
    let claims = held.iter().filter(|(client, _)| Some(*client) != except).flat_map(|(_, claims)| &claims.0);
    let keys = claims
        .filter(|entered| entered.space.id == space.id)
        .flat_map(|entered| &entered.claim)
        .flat_map(|claim| claim.reserved());
    let missing =
        keys.filter(|key| look(key.db, key.name.arg()).is_none()).map(|key| (key.db, key.name.bytes()));
    let count = missing.filter(|key| !counted.contains(key)).collect::<HashSet<_>>().len();
    RESERVED.get().replace(held);
    count as u64
}

/// The client has gone, or begins another transaction.
pub fn release(client: u64) {
    if any_reserved() {
        RESERVED.get().borrow_mut().retain(|(holder, _)| *holder != client);
    }
}
