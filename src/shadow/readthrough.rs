//! Which production key shows through a shadow key.
//!
//! One does until the test has a key of that name. If the test's own key may go while the test runs, a
//! *marker* remembers that there was one. Markers are ordinary keys with the cap as their TTL.

use crate::error::Result;
use crate::host::{self, Arg, Ctx, KeyState, Str, User};
use crate::keyspace::{self, Databases};
use crate::namespace::{Aside, SLOTS, slot_of, tag_for};
use crate::spaces::{self, Space, flush};
use crate::{cluster, settings, tasks};

/// The logical name of the marker that hides all of a database.
const FLUSHED: &[u8] = b"%ns:flushed";

/// Whether a production key may show through this key of the namespace.
#[inline]
pub fn covers(space: &Space, key: &[u8]) -> bool {
    // From the shadow of the whole server, a name like `acme:k` would reach into a tenant.
    space.prefix.strip(key).is_some_and(|logical| {
        space.reads_through_to(logical) && (space.tenant.is_some() || !is_confined_data(logical.bytes()))
    })
}

fn is_confined_data(key: &[u8]) -> bool {
    let (layout, users) = (settings::layout(), settings::get().tenant_users.borrow());
    let is_registered = || {
        let space = layout.name_in(key).and_then(|name| spaces::find(name, false));
        space.is_some_and(|space| space.is_registered() && space.prefix.strip(key).is_some())
    };
    layout.shadow().strip(key).is_some()
        || is_registered()
        || (!users.is_empty()
            && layout.owner_of(key).is_some_and(|name| users.matches(&name) && User::exists(&name)))
}

fn marker(key: &[u8]) -> Str {
    unflushed(Str::new(&settings::layout().aside(Aside::Marker, key)))
}

/// No command names this key, so a flush that is under way has not seen to it.
fn unflushed(key: Str) -> Str {
    if flush::is_pending() {
        flush::touch(key.arg());
    }
    key
}

/// For a key that is [covered](covers), and missing: the production key that shows through, if any.
#[inline]
pub fn behind(ctx: Ctx, space: &Space, key: Arg) -> Option<(Str, KeyState)> {
    let production = unflushed(Str::new(&space.production.pattern(space.prefix.strip(key.bytes())?.bytes())));
    let state = ctx.peek(production.arg())?;
    let is_marked = |name: &[u8]| ctx.peek(marker(name).arg()).is_some();
    let slot = || slot_of(key.bytes());
    let is_flushed = |space: &Space| is_marked(&flush_marker(space, slot));
    let is_gone = spaces::any_aside()
        && (is_marked(key.bytes()) || is_flushed(space) || space.outer().any(|outer| is_flushed(outer)));
    (!is_gone).then_some((production, state))
}

/// The production key that shows through any key.
pub fn showing_through(ctx: Ctx, space: &Space, key: Arg) -> Option<Str> {
    (covers(space, key.bytes()) && ctx.peek(key).is_none()).then(|| Some(behind(ctx, space, key)?.0))?
}

/// A cluster finds only keys of the command's own slot, so there each slot has one.
fn flush_marker(space: &Space, slot: impl FnOnce() -> u16) -> Vec<u8> {
    let tag = cluster::in_cluster().then(|| tag_for(slot()));
    space.prefix.pattern(&[FLUSHED, tag.unwrap_or_default().as_bytes()].concat())
}

/// Keeps production from showing through this key, for about the cap and at least until `deadline`.
pub fn mark(ctx: Ctx, space: &Space, key: &[u8], deadline: Option<i64>) -> Result<()> {
    let (marker, span) = (marker(key), space.cap() as i64 * 1000);
    let cap = host::now_ms() + span;
    let needed = deadline.map(|deadline| deadline.max(cap - span / 10));
    if needed.is_some() && ctx.peek(marker.arg()).is_some_and(|state| state.deadline >= needed) {
        return Ok(());
    }
    ctx.write(c"SET", &[marker.bytes(), b"", b"PXAT", cap.to_string().as_bytes()])?;
    spaces::book_aside(ctx.database(), marker.arg());
    Ok(())
}

/// For a flush of the namespace: nothing of production shows in these databases any more.
pub async fn mark_flushed(space: &Space, scope: Databases) -> Result<()> {
    let is_flushed = |db: &i32| space.reads_through() && !matches!(scope, Databases::One(one) if one != *db);
    for db in keyspace::databases().into_iter().map(|(db, _)| db).filter(is_flushed) {
        for slot in 0..if cluster::in_cluster() { SLOTS } else { 1 } {
            tasks::breathe().await;
            tasks::until_writable().await?;
            let ctx = Ctx::on_database(db).expect("it has keys");
            // A node can write those of its own slots alone.
            let marked = mark(ctx, space, &flush_marker(space, || slot), None);
            marked.or_else(|error| if cluster::in_cluster() { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(())
}
