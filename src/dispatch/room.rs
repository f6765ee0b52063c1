//! Whether a namespace has room for a write or a transaction, and booking what is let in.

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::argv::Argv;
use super::call::{Call, Origin};
use crate::error::Result;
use crate::host::{self, Arg, CallFlags, Ctx, Global, KeyState, Str};
use crate::policy::{self, Claim, Gain, Moment, Target, Write};
use crate::rewrite::Flags;
use crate::shadow;
use crate::spaces::{Space, flush};
use crate::usage::{self, Need, Touch, When};

#[inline(always)]
pub fn look(db: i32, key: Arg) -> Option<KeyState> {
    Ctx::on_database(db)?.peek(key)
}

/// 0 for a key that is missing, or cannot be measured here.
pub fn measure(db: i32, key: Arg) -> u64 {
    Ctx::on_database(db).and_then(|ctx| usage::measure(ctx, key)).unwrap_or(0)
}

/// The full verdict. `peak` is the most memory that the write may take while it runs.
#[inline(always)]
pub fn admit(space: &Rc<Space>, need: Need, peak: u64, when: When) -> Result<()> {
    admit_to_shadow(space, need, peak, when)?;
    admit_to_quotas(space, need, when)
}

#[inline(always)]
fn admit_to_quotas(space: &Rc<Space>, need: Need, when: When) -> Result<()> {
    space.admit(need, when).map_err(|error| if space.shadow { shadow::refuse(space, error) } else { error })
}

/// For a production key that read-through is about to lay into the shadow.
pub fn admit_copy(call: &Call, need: Need) -> Result<()> {
    let is_let_in = match &call.origin {
        Origin::Client => false,
        Origin::Transaction => true,
        Origin::Script(batch) | Origin::Batched(batch) => batch.let_in.get() == Some(call.space.id),
    };
    admit(&call.space, need, need.bytes, if is_let_in { When::LetIn } else { When::Within })
}

#[inline(always)]
fn admit_to_shadow(space: &Space, need: Need, peak: u64, when: When) -> Result<()> {
    if space.shadow && when != When::LetIn {
        shadow::admit(space, need, peak)?;
    }
    if space.shadow && (when == When::LetIn || need.may_grow) {
        shadow::admit_further(space, need, peak)
    } else {
        Ok(())
    }
}

/// `in_command` is false only in the filter, for a command of a connection.
#[inline(always)]
pub fn admit_write(call: &Call, args: &(impl Argv + ?Sized), write: &Write, in_command: bool) -> Result<()> {
    let space = &call.space;
    let batch = match &call.origin {
        Origin::Script(batch) | Origin::Batched(batch) => Some(batch),
        _ => None,
    };
    let is_let_in = matches!(call.origin, Origin::Transaction)
        || batch.is_some_and(|batch| batch.let_in.get() == Some(space.id));
    let when = match (is_let_in, in_command) {
        (true, _) => When::LetIn,
        (false, true) => When::Within,
        (false, false) => When::Between,
    };
    admit_to_shadow(space, write.need, write.peak, when)?;
    let mut need = net_need(call, args, write);
    if need.grows && !is_let_in {
        need.new_keys = need.new_keys.max(batch.map_or(0, |batch| batch.missing_keys));
    }
    // A transaction that has been let in may write to the name that this frees.
    if any_reserved() && call.spec.moves_key() && !matches!(call.origin, Origin::Transaction) {
        need.new_keys += 1;
    }
    if need.new_keys > 0 && any_reserved() {
        let own = write.created().map(|key| (key.db, args.at(key.index))).collect();
        need.new_keys +=
            reserved(space, matches!(call.origin, Origin::Transaction).then_some(call.client), own);
    }
    admit_to_quotas(space, need, when)?;
    if let Some(batch) = batch.filter(|_| !is_let_in) {
        // Not if it is far over a limit already: a delete at the start of each script would then let it grow.
        let mut is_far_over = false;
        space.for_each_account(|account| is_far_over |= account.is_far_over());
        batch.let_in.set(Some(space.id).filter(|_| !is_far_over || space.may_evict()));
    }
    if space.counts_memory() && write.need.may_grow {
        book_names(space, args, write);
    }
    if space.counts_memory() && (write.need.grows || write.need.may_grow) {
        let keys =
            write.targets.iter().map(|key| (key.db, key.index)).chain(write.also_changed.iter().copied());
        keys.for_each(|(db, index)| space.watch(db, args.string(index), write.whole(call.spec, args)));
    }
    Ok(())
}

/// A name among the arguments may be kept, even twice. The server's memory does not show that, since
/// the argument is freed meanwhile.
#[inline(never)]
fn book_names(space: &Space, args: &(impl Argv + ?Sized), write: &Write) {
    let touch = Touch::grew((1..args.count()).map(|index| 2 * args.at(index).len() as u64).sum());
    let keys = write.targets.iter().map(|key| (key.db, key.index)).chain(write.also_changed.iter().copied());
    for (db, key) in keys.map(|(db, index)| (db, args.string(index))) {
        let state = look(db, key);
        space.for_each_account(|account| account.touch(db, (key, key.bytes()), touch, || state));
    }
}

/// At the quota, a write that leaves the namespace no larger needs nothing.
#[inline(always)]
fn net_need(call: &Call, args: &(impl Argv + ?Sized), write: &Write) -> Need {
    let Need { grows, may_grow, bytes, new_keys, .. } = write.need;
    let is_near =
        (grows || may_grow) && !write.blind && !call.space.account.is_far_from_limits(bytes, new_keys);
    if is_near { need_at_quota(call, args, write) } else { write.need }
}

#[inline(never)]
fn need_at_quota(call: &Call, args: &(impl Argv + ?Sized), write: &Write) -> Need {
    let mut need = write.need;
    // A transaction that has been let in may write to the name that this frees.
    if need.new_keys > 0 && !any_reserved() && policy::gains_no_key(call.spec, args, write) {
        need.new_keys = 0;
    }
    if !need.grows || call.space.may_evict() || call.space.account.is_far_from_limits(need.bytes, 0) {
        return need;
    }
    match memory_gain(call, args, write) {
        Gain::None => Need { grows: false, bytes: 0, ..need },
        Gain::Little => Need { grows: false, may_grow: true, ..need },
        Gain::Some => need,
    }
}

#[cold]
fn memory_gain(call: &Call, args: &(impl Argv + ?Sized), write: &Write) -> Gain {
    let size = |key: &Target| measure(key.db, args.string(key.index));
    let ask = |command: &CStr, index| {
        let ctx = Ctx::on_database(write.targets.first()?.db)?;
        let reply =
            ctx.call_with(command, CallFlags::empty(), &[args.string(1), args.string(index)]).ok().ok()?;
        let number = reply.get().integer().map(|number| number as u64);
        (!reply.is_null()).then(|| number.unwrap_or(reply.get().bytes().len() as u64))
    };
    policy::memory_gain(call.spec, args, write, size, ask)
}

/// Whether a write has to take the relay: it is queued, and its arguments do not tell what it takes; or a
/// pause keeps a flush from removing its keys before it.
#[inline(always)]
pub fn is_judged_when_it_runs(call: &Call, args: &(impl Argv + ?Sized), moment: Moment) -> bool {
    call.spec.flags.contains(Flags::WRITE)
        && ((moment == Moment::Queued && call.space.counts_memory() && !policy::is_bounded(call.spec, args))
            || (flush::is_pending() && host::is_paused()))
}

/// Books a write. Its keys are measured later, if at all.
#[inline(always)]
pub fn book(call: &Call, args: &(impl Argv + ?Sized), write: &Write) {
    if call.space.shadow {
        shadow::count_write(&call.space);
    }
    for target in &write.targets {
        let (key, name) = (args.string(target.index), args.at(target.index));
        let touch = write.touch(call.spec, args, target);
        let before = || if write.blind { look(target.db, key) } else { target.state };
        call.space.touch(target.db, (key, name), touch, before);
    }
    // It may keep its arguments, as a consumer's name. The server's memory then shows no growth for them.
    for &(db, index) in &write.also_changed {
        let (key, kept) = (args.string(index), (1..args.count()).map(|at| args.at(at).len() as u64).sum());
        call.space.touch(db, (key, key.bytes()), Touch::grew(kept), || look(db, key));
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
        claim.add(call.spec, args, write, net_need(call, args, write), in_place, |index| {
            args.string(index).hold()
        });
        credit_deletes(&call.space, claim, false);
        admit_to_shadow(&call.space, write.need, claim.need().bytes, When::Between)?;
        call.space.admit(claim.need(), When::Between)
    }

    /// Judges them all again at `EXEC`, and books the writes in place. If others may run before all is done,
    /// the room for its keys stays `reserved` until the server has ended the transaction.
    pub fn commit(mut self, client: u64, reserve: bool) -> bool {
        if !self.0.iter_mut().all(|entered| entered.has_room(client)) {
            return false;
        }
        for Entered { space, claim, .. } in &self.0 {
            for key in claim.iter().flat_map(|claim| claim.keys()) {
                let (name, Some(touch)) = (key.name.arg(), key.in_place) else { continue };
                space.touch(key.db, (name, name.bytes()), touch, || look(key.db, name));
                space.watch(key.db, name, touch);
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

/// Measures the keys that a transaction deletes, if it may not fit otherwise.
fn credit_deletes(space: &Space, claim: &mut Claim<Str>, anew: bool) {
    let mut is_near = false;
    space.for_each_account(|account| is_near |= !account.is_far_from_limits(claim.need().bytes, 0));
    if is_near {
        claim.credit_deletes(anew, |key| measure(key.db, key.name.arg()));
    }
}

impl Entered {
    fn has_room(&mut self, client: u64) -> bool {
        let space = &self.space;
        // Writes that were queued under laxer rules have not been judged or given TTLs.
        if space.check_open().is_err() || rules(space) > self.rules {
            return false;
        }
        let Some(claim) = &mut self.claim else { return true };
        credit_deletes(space, claim, true);
        let is_missing = |db, name: &Str| look(db, name.arg()).is_none();
        let mut need = claim.need();
        if any_reserved() || host::is_paused() || host::is_yielding() {
            // Its own deletes give it no credit, since others may get to those keys first.
            let missing = claim.reserved().filter(|key| is_missing(key.db, &key.name));
            let own: HashSet<_> = missing.map(|key| (key.db, key.name.bytes())).collect();
            let adds = own.len() as u64 + claim.moves();
            need.new_keys = if adds == 0 { 0 } else { adds + reserved(space, Some(client), own) };
        } else if !space.account.is_far_from_limits(0, claim.keys().len() as u64) {
            need = claim.need_now(|key| !is_missing(key.db, &key.name));
        }
        admit(space, need, need.bytes, When::Between).is_ok()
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
    let claims = claims.filter(|entered| entered.space.id == space.id).flat_map(|entered| &entered.claim);
    let moves: u64 = claims.clone().map(|claim| claim.moves()).sum();
    let keys = claims.flat_map(|claim| claim.reserved());
    let missing =
        keys.filter(|key| look(key.db, key.name.arg()).is_none()).map(|key| (key.db, key.name.bytes()));
    let count = missing.filter(|key| !counted.contains(key)).collect::<HashSet<_>>().len();
    RESERVED.get().replace(held);
    count as u64 + moves
}

/// The client has gone, or begins another transaction.
pub fn release(client: u64) {
    if any_reserved() {
        RESERVED.get().borrow_mut().retain(|(holder, _)| *holder != client);
    }
}
