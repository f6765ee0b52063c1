//! `SUBSCRIBE`, `UNSUBSCRIBE` and their kin, and the other ways for a subscription to end.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::frames::Frames;
use super::subscriber::{Family, Name, Subscriber};
use super::{permission, shards, topics};
use crate::cluster;
use crate::compat::redis72;
use crate::error::{Error, Result, error};
use crate::host::{self, Arg, Connection, Ctx, Global, State};
use crate::spaces::Space;

/// For one connection.
const MOST_SUBSCRIPTIONS: usize = 250_000;
const MOST_MEGABYTES_OF_NAMES: usize = 32;

const AUDITED_PER_TICK: usize = 500;

pub const ONE_NAMESPACE: Error = Error::fixed(
    "ERR a connection subscribes in one namespace at a time; unsubscribe first, or use another connection",
);

#[derive(Default)]
struct Subscribers {
    by_client: RefCell<HashMap<u64, Rc<Subscriber>>>,
    /// The epoch of permissions that the last audit began in.
    audited: Cell<u64>,
    to_audit: RefCell<Vec<u64>>,
}

static SUBSCRIBERS: Global<Subscribers> = Global::new();

fn find(client: u64) -> Option<Rc<Subscriber>> {
    SUBSCRIBERS.get().by_client.borrow().get(&client).cloned()
}

/// The namespace of a connection's subscriptions, if it has any.
pub fn subscribed_in(client: u64) -> Option<Rc<Space>> {
    find(client).map(|subscriber| subscriber.space.clone())
}

/// Whether the connection may do nothing but subscribe, unsubscribe, ping and leave.
pub fn is_restricted(client: u64) -> bool {
    find(client).is_some_and(|subscriber| !subscriber.speaks_resp3())
}

/// For any command but `PING` and those that subscribe or unsubscribe.
pub fn note_other_command(client: u64) {
    find(client).inspect(|subscriber| subscriber.runs_commands.set(true));
}

/// For `HELLO`.
pub fn doubt_protocol(client: u64) {
    find(client).inspect(|subscriber| subscriber.resp3.set(None));
}

/// Sends an invalidation that the server would drop, not knowing this RESP2 client for a subscriber.
/// Returns whether it is such a one.
pub fn take_redirected(client: u64, keys: &[u8]) -> bool {
    let target = (!host::has_subscribed_mode())
        .then(|| find(client))
        .flatten()
        .filter(|target| !target.speaks_resp3());
    target.is_some_and(|target| {
        target.connection.write(&[b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n", keys].concat());
        target.check_backlog();
        true
    })
}

/// The `sub`, `psub` and `ssub` of `CLIENT LIST`.
pub fn subscriptions_of(client: u64) -> Option<[usize; 3]> {
    find(client).map(|subscriber| subscriber.counts())
}

pub fn shadow_bytes(client: u64) -> Option<u64> {
    const PER_NAME: usize = 256;
    let subscriber = find(client).filter(|subscriber| subscriber.space.shadow)?;
    Some((subscriber.bytes.get() + PER_NAME * subscriber.counts().iter().sum::<usize>()) as u64)
}

/// How many connections subscribe in one namespace, or in any.
pub fn count(space: Option<&Space>) -> u64 {
    let by_client = SUBSCRIBERS.get().by_client.borrow();
    by_client.values().filter(|subscriber| space.is_none_or(|space| space.id == subscriber.space.id)).count()
        as u64
}

/// Lets the command in the filter reach a handler of ours, which calls [`restore_mode`].
pub fn lift_mode(client: u64) {
    find(client).inspect(|subscriber| subscriber.connection.lift_subscribed_mode());
}

pub fn restore_mode(client: u64) {
    find(client).inspect(|subscriber| set_mode(subscriber, true));
}

fn set_mode(subscriber: &Subscriber, subscribed: bool) {
    subscriber.connection.set_subscribed_mode(subscribed);
    redis72::note_subscriber(subscriber.connection.id, subscribed);
}

/// Subscribes the context's connection to all these names, or to none.
pub fn subscribe(ctx: Ctx, space: &Rc<Space>, user: Arg, family: Family, names: &[Arg]) -> Result<()> {
    let (client, state) = (ctx.client_id(), ctx.state());
    let each = || names.iter().map(|name| name.bytes());
    permission::check_subscribe(user, ctx.database(), space, family.subscribe(), each())?;
    if family == Family::Shard {
        shards::check_route(each())?;
        if state.contains(State::DENY_BLOCKING) {
            return Err(Error::fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
        }
    }
    let subscriber = match find(client) {
        Some(known) if known.space.id == space.id && known.may_hear() => known,
        None if host::client_info(client).is_some_and(|info| !info.subscribed) => {
            Rc::new(Subscriber::new(connection(client)?, space.clone(), user.hold(), ctx.database()))
        }
        _ => return Err(ONE_NAMESPACE),
    };
    check_room(&subscriber, family, each())?;
    SUBSCRIBERS.get().by_client.borrow_mut().insert(client, subscriber.clone());
    set_mode(&subscriber, true);
    subscriber.runs_commands.update(|runs| runs || state.contains(State::IN_TRANSACTION));
    subscriber.resp3.set((!state.contains(State::IN_TRANSACTION)).then_some(state.contains(State::RESP3)));
    let mut frames = Frames::default();
    for name in each() {
        topics::add(&subscriber, family, name);
        frames.confirmation(
            state.contains(State::RESP3),
            family.subscribe(),
            Some(name),
            subscriber.count_for(family),
        );
    }
    subscriber.connection.write(frames.bytes());
    Ok(())
}

fn connection(client: u64) -> Result<Rc<Connection>> {
    Connection::find(client).ok_or(Error::fixed("ERR only a connection can subscribe"))
}

fn check_room<'n>(
    subscriber: &Subscriber,
    family: Family,
    names: impl Iterator<Item = &'n [u8]>,
) -> Result<()> {
    let held = &subscriber.names.borrow()[family as usize];
    let (mut count, mut bytes) = (subscriber.counts().iter().sum::<usize>(), subscriber.bytes.get());
    for name in names.filter(|&name| !held.contains(name)) {
        (count, bytes) = (count + 1, bytes + name.len());
        if count > MOST_SUBSCRIPTIONS || bytes > MOST_MEGABYTES_OF_NAMES << 20 {
            return Err(error!(
                "ERR a connection can hold {MOST_SUBSCRIPTIONS} subscriptions, with {MOST_MEGABYTES_OF_NAMES} MB of names; unsubscribe, or use more connections"
            ));
        }
    }
    Ok(())
}

/// Without names, from all of the family. It needs no permission, nor an open namespace.
pub fn unsubscribe(ctx: Ctx, space: &Space, family: Family, names: &[Arg]) -> Result<()> {
    let (client, resp3) = (ctx.client_id(), ctx.state().contains(State::RESP3));
    let names: Vec<Name> = names.iter().map(|name| name.bytes().into()).collect();
    match find(client) {
        Some(subscriber) if subscriber.space.id == space.id => {
            let names = if names.is_empty() { held(&subscriber, family) } else { names };
            end(&subscriber, family, &names, resp3);
        }
        None if host::client_info(client).is_some_and(|info| !info.subscribed) => {
            let mut frames = Frames::default();
            for name in names.iter().map(|name| Some(&**name)).chain(names.is_empty().then_some(None)) {
                frames.confirmation(resp3, family.unsubscribe(), name, 0);
            }
            ctx.reply_frames(frames.bytes());
        }
        _ => return Err(ONE_NAMESPACE),
    }
    Ok(())
}

fn held(subscriber: &Subscriber, family: Family) -> Vec<Name> {
    subscriber.names.borrow()[family as usize].iter().cloned().collect()
}

/// Ends these subscriptions, and says so.
fn end(subscriber: &Subscriber, family: Family, names: &[Name], resp3: bool) {
    let mut frames = Frames::default();
    for name in names.iter().map(|name| Some(&**name)).chain(names.is_empty().then_some(None)) {
        name.inspect(|name| topics::remove(subscriber, family, name));
        frames.confirmation(resp3, family.unsubscribe(), name, subscriber.count_for(family));
    }
    subscriber.connection.write(frames.bytes());
    if subscriber.counts() == [0; 3] {
        forget(subscriber.connection.id);
    }
}

/// Ends a connection's subscriptions without a word: it has gone, or sent `RESET`.
pub fn forget(client: u64) {
    let Some(subscriber) = SUBSCRIBERS.get().by_client.borrow_mut().remove(&client) else { return };
    for family in Family::ALL {
        held(&subscriber, family).iter().for_each(|name| topics::remove(&subscriber, family, name));
    }
    set_mode(&subscriber, false);
}

pub fn close_all() {
    SUBSCRIBERS.get().by_client.borrow().values().for_each(|subscriber| subscriber.cut_off());
}

pub fn tick() {
    if SUBSCRIBERS.get().by_client.borrow().is_empty() {
        return;
    }
    host::restore_subscribed_modes();
    audit();
    if cluster::in_cluster() {
        follow_slots();
    }
}

/// Closes those that may hear no more, though no message has come to find that out.
fn audit() {
    let subscribers = SUBSCRIBERS.get();
    let mut waiting = subscribers.to_audit.borrow_mut();
    if waiting.is_empty() && subscribers.audited.replace(permission::epoch()) != permission::epoch() {
        waiting.extend(subscribers.by_client.borrow().keys());
    }
    let rest = waiting.len().saturating_sub(AUDITED_PER_TICK);
    for subscriber in waiting.drain(rest..).filter_map(find) {
        if subscriber.space.check_open().is_err() || !subscriber.may_hear() {
            subscriber.cut_off();
        }
    }
}

/// Ends the shard subscriptions whose slot has left this shard, so that their clients look for it.
fn follow_slots() {
    let sharded = || topics::all().into_iter().filter(|topics| !topics.family(Family::Shard).is_empty());
    if sharded().next().is_none() || !shards::has_lost_slots() {
        return;
    }
    let mut lost: HashMap<u64, Vec<Name>> = HashMap::default();
    for topics in sharded() {
        for (name, topic) in topics.family(Family::Shard).iter().filter(|(name, _)| !shards::serves(name)) {
            topic.subscribers.keys().for_each(|&client| lost.entry(client).or_default().push(name.clone()));
        }
    }
    for (client, names) in lost {
        find(client).inspect(|subscriber| end(subscriber, Family::Shard, &names, subscriber.speaks_resp3()));
    }
}
