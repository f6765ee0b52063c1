//! Read-through: makes a command behave as on a copy of production.
//!
//! A key that it reads gives way to the production key that shows through. One that it writes is first
//! laid into the shadow, and taken out again if the command changes nothing.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::data::{self, Large, Outcome};
use crate::dispatch::call::Call;
use crate::dispatch::room;
use crate::dispatch::world::Setting;
use crate::error::Result;
use crate::host::{self, Arg, CallFlags, Ctx, KeyState, KeyType, State, Str};
use crate::policy::Moment;
use crate::policy::overlay::{self, Lay};
use crate::rewrite::{Flags, KeyUse, Keys, Shape, other_database};
use crate::shadow::{self, readthrough};
use crate::usage::{Need, Touch};
use crate::{cluster, spaces};

/// A key that the command writes, and that production may show through.
struct Written {
    db: i32,
    index: usize,
    usage: KeyUse,
    /// The test had such a key, or saw one.
    was_there: bool,
    behind: Option<(Str, KeyState)>,
    /// It is there for this command alone, so far.
    laid: Option<Lay>,
}

/// The context for a database: the command's own where it can be, which a cluster may have sent with `ASKING`.
fn on<'c>(ctx: Ctx<'c>, own: i32, db: i32) -> Option<Ctx<'c>> {
    if db == own { ctx.select(own).then_some(ctx) } else { Ctx::on_database(db) }
}

/// `copied` has the keys that were copied in slices for this very command.
pub fn attempt<'c>(
    ctx: Ctx<'c>,
    call: &Call,
    args: &[Arg],
    keys: &Keys,
    protocol: CallFlags,
    copied: &[Large],
) -> Result<Outcome<'c>> {
    let (space, own) = (&*call.space, ctx.database());
    // `PFCOUNT` writes its key and still runs on a replica, where nothing can be copied.
    // Another module's read, such as `VSIM`, may declare its key as written.
    let only_reads = call.spec.flags.contains(Flags::MODULE) && !call.spec.flags.contains(Flags::WRITE);
    let can_write = keys.any(KeyUse::WRITTEN) && !only_reads && !ctx.state().contains(State::READ_ONLY);
    let elsewhere = other_database(call.spec, args);
    let (mut read, mut written) = (SmallVec::<[(usize, Str); 1]>::new(), Vec::<Written>::new());
    let mut seen = foldhash::HashSet::default();
    for (index, usage) in keys.keys().filter(|&(index, _)| readthrough::covers(space, args[index].bytes())) {
        let key = args[index];
        if !(usage.is_written() && can_write) {
            read.extend(
                ctx.peek(key)
                    .is_none()
                    .then(|| readthrough::behind(ctx, space, key))
                    .flatten()
                    .map(|(name, _)| (index, name)),
            );
            continue;
        }
        // In another database, only whether the key exists counts.
        let other = elsewhere.filter(|&(at, _)| at == index).map(|(_, db)| (db, KeyUse::OW));
        let here = (other.is_none() || !usage.contains(KeyUse::OW)).then_some((own, usage));
        for (db, usage) in here.into_iter().chain(other) {
            let Some(ctx) = on(ctx, own, db) else { continue };
            if !seen.insert((db, key.bytes())) {
                written
                    .iter_mut()
                    .filter(|known| (known.db, args[known.index].bytes()) == (db, key.bytes()))
                    .for_each(|known| known.usage |= usage);
                continue;
            }
            let exists = ctx.peek(key).is_some();
            let behind = if exists { None } else { readthrough::behind(ctx, space, key) };
            let laid = copied
                .iter()
                .any(|large| (large.db, large.key.bytes()) == (db, key.bytes()))
                .then_some(Lay::Copy);
            written.push(Written { db, index, usage, was_there: exists || behind.is_some(), behind, laid });
        }
    }
    // `COPY k k` must still be an error.
    read.retain(|(index, _)| !(call.spec.name == "copy" && seen.contains(&(own, args[*index].bytes()))));
    let shown = read
        .iter()
        .map(|(_, name)| name)
        .chain(written.iter().filter_map(|key| Some(&key.behind.as_ref()?.0)));
    data::authorize(own, call, args, keys, shown.map(Str::arg))?;

    let mut command: SmallVec<[Arg; 8]> = args.into();
    read.iter().for_each(|(index, production)| command[*index] = production.arg());
    let setting = Setting { shows_production: !read.is_empty(), ..Setting::new(Moment::Relayed, Some(own)) };
    let is_source = |key: &Written| key.index == 1 && key.was_there;
    let has_nothing_to_move =
        || call.spec.moves_element() && !written.iter().any(is_source) && room::look(own, args[1]).is_none();
    if written.is_empty() || has_nothing_to_move() {
        return data::run(ctx, call, &command, keys, setting, protocol);
    }
    let large = large_keys(call, args, &written);
    if !large.is_empty() {
        let is_idle = matches!(&written[..], [only] if only.is_left_alone(ctx, call, args));
        on(ctx, own, own);
        return Ok(if is_idle { Outcome::Integer(0) } else { Outcome::AwaitsCopies(large) });
    }
    let laid = written
        .iter_mut()
        .try_for_each(|key| key.lay(on(ctx, own, key.db).expect("it was looked at"), call, args));
    let lengths: Vec<_> = written
        .iter()
        .map(|key| key.laid.and_then(|_| room::look(key.db, args[key.index])).map(|state| state.len))
        .collect();
    let changes = written.iter().any(|key| key.laid.is_some()).then(count_changes);
    let outcome = laid.and_then(|()| {
        data::run(on(ctx, own, own).expect("its own"), call, &command, keys, setting, protocol)
    });
    let changed = call.spec.flags.contains(Flags::WRITE)
        && outcome.is_ok()
        && changes != changes.map(|_| count_changes());
    for (key, length) in written.iter().zip(lengths) {
        let ctx = on(ctx, own, key.db).expect("it was looked at");
        let state = ctx.peek(args[key.index]);
        // A pop from several keys changes one.
        let was_passed_over = call.spec.rule.reply == Shape::Popped && state.map(|state| state.len) == length;
        if key.laid.is_some() && (!changed || was_passed_over) {
            spaces::remove_key(ctx, args[key.index]);
        } else if outcome.is_ok() {
            key.keep(ctx, call, args[key.index], state)?;
        }
    }
    on(ctx, own, own);
    outcome
}

/// The server's own count of writes that changed anything.
fn count_changes() -> u64 {
    let [changes] = Ctx::background().info_numbers(c"persistence", [c"rdb_changes_since_last_save"]);
    changes
}

fn large_keys(call: &Call, args: &[Arg], written: &[Written]) -> Vec<Large> {
    let large = |key: &Written| {
        let (production, state) = key
            .behind
            .as_ref()
            .filter(|(_, state)| overlay::lay(call.spec, args, key.usage, *state) == Lay::Copy)?;
        let (bytes, production) = (room::measure(key.db, production.arg()), production.arg().hold());
        overlay::is_large(*state, bytes).then(|| Large {
            db: key.db,
            key: args[key.index].hold(),
            production,
            bytes,
        })
    };
    written.iter().filter_map(large).collect()
}

/// The deadline of a copy: production's own, or else what a write would leave.
pub fn deadline_for(call: &Call, production: KeyState) -> i64 {
    let (policy, now) = (call.space.ttl_policy().expect("the shadow has one"), host::now_ms());
    production.deadline.map_or(policy.fresh(now), |own| policy.granted(own, now))
}

impl Written {
    fn is_left_alone(&self, ctx: Ctx, call: &Call, args: &[Arg]) -> bool {
        let Some(((production, state), ctx)) = self.behind.as_ref().zip(ctx.select(self.db).then_some(ctx))
        else {
            return false;
        };
        let has = |question: &CStr, at: usize| {
            let reply = ctx.call_with(question, CallFlags::empty(), &[production.arg(), args[at]]);
            !reply.is_null() && reply.get().integer() != Some(0)
        };
        !call.credential.read_only && overlay::changes_nothing(call.spec, args, *state, has)
    }

    fn lay(&mut self, ctx: Ctx, call: &Call, args: &[Arg]) -> Result<()> {
        let Some((production, state)) = &self.behind else { return Ok(()) };
        let (key, lay) = (args[self.index], overlay::lay(call.spec, args, self.usage, *state));
        let bytes = if lay == Lay::Copy { room::measure(self.db, production.arg()) } else { 0 };
        let new_keys = u64::from(!call.spec.rule.removes);
        room::admit_copy(call, Need { grows: lay == Lay::Copy, bytes, new_keys, ..Need::default() })?;
        match lay {
            // Few modules can copy their type, and all can save it. On a slot that moves, the server takes no
            // command with two keys of which one is missing.
            Lay::Copy if state.kind == KeyType::Other || cluster::in_cluster() => {
                let dump = ctx.call(c"DUMP", &[production.bytes()])?;
                ctx.write(c"RESTORE", &[key.bytes(), b"0", dump.get().bytes()])?
            }
            Lay::Copy => ctx.write(c"COPY", &[production.bytes(), key.bytes()])?,
            Lay::StandIn { is_string: true } => ctx.write(c"SET", &[key.bytes(), b""])?,
            Lay::StandIn { is_string: false } => ctx.write(c"RPUSH", &[key.bytes(), b""])?,
        };
        self.laid = Some(lay);
        ctx.expire_at(key, deadline_for(call, *state));
        call.space.touch(self.db, (key, key.bytes()), Touch::UNKNOWN, || None);
        Ok(())
    }

    /// The command has left the key in this state.
    fn keep(&self, ctx: Ctx, call: &Call, key: Arg, state: Option<KeyState>) -> Result<()> {
        if self.laid == Some(Lay::Copy) {
            shadow::count_copy(&call.space);
        }
        let policy = call.space.ttl_policy().expect("the shadow has one");
        // A hash goes with its last field.
        let fields_may_expire =
            call.spec.rule.maintains || ["hsetex", "hgetex"].contains(&call.spec.name.as_str());
        let may_go = |state: KeyState| {
            !state.deadline.is_some_and(|deadline| policy.is_safety(deadline))
                || (state.kind == KeyType::Hash && fields_may_expire)
        };
        if state.map_or(self.was_there, may_go) {
            readthrough::mark(ctx, &call.space, key.bytes(), state.and_then(|state| state.deadline))?;
        }
        Ok(())
    }
}
