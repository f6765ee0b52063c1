//! The registry's copy in the RDB and the AOF. This is a storage format.
//!
//! It is a few function libraries, `ns_registry_0` and up, each with a small registry file in its
//! comments. A server without the module loads those, and no flush or eviction takes them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use super::file::{self, Contents};
use super::record::Record;
use super::registry;
use super::watch::{Calls, Watch};
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, Global, State, Str, User};
use crate::{cluster, settings, tasks};

const NAME: &str = "ns_registry_";
const COMMENT: &[u8] = b"-- ";

/// Each change writes one part anew, so the parts double in number when they hold this many on average.
const RECORDS_PER_PART: usize = 48;

const CHANGING_COMMANDS: [&CStr; 4] = [
    c"cmdstat_function|load",
    c"cmdstat_function|delete",
    c"cmdstat_function|flush",
    c"cmdstat_function|restore",
];

#[derive(Default)]
struct Library {
    /// What came with the data has been taken in, so it may be overwritten.
    was_read: Cell<bool>,
    /// The number of parts; 0 if the server may hold anything.
    parts: Cell<usize>,
    outdated: RefCell<BTreeSet<usize>>,
    /// The record that came with a tenant's keys, where those are an earlier holder's. It stays until they have gone.
    held_back: RefCell<BTreeMap<String, Record>>,
    working: Cell<bool>,
    failing: Cell<bool>,
    watch: Watch,
}

static LIBRARY: Global<Library> = Global::new();

fn part_of(id: &str, parts: usize) -> usize {
    crc32fast::hash(id.as_bytes()) as usize % parts
}

/// The names and the code of the server's libraries that match.
fn list(pattern: &str) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let reply =
        Ctx::background().call(c"FUNCTION", &[b"LIST", b"LIBRARYNAME", pattern.as_bytes(), b"WITHCODE"])?;
    let libraries = reply.get().items().filter_map(|library| {
        Some((
            library.field("library_name")?.bytes().to_vec(),
            library.field("library_code")?.bytes().to_vec(),
        ))
    });
    Ok(libraries.collect())
}

/// The parts that the server holds.
pub fn read() -> impl Iterator<Item = Result<Contents>> {
    list(&format!("{NAME}*")).unwrap_or_default().into_iter().map(|(_, code)| {
        let lines = code.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(COMMENT));
        file::parse(&lines.collect::<Vec<_>>().concat())
    })
}

/// Takes the code of a `FUNCTION LOAD`, or `None` for a dump, which cannot be looked into. A forged part
/// that a snapshot caught before it was undone would be believed at the next load.
pub fn check_function_source(user: Arg, db: i32, code: Option<&[u8]>) -> Result<()> {
    let may_be_registry =
        code.is_none_or(|code| memchr::memmem::find(code, file::MAGIC.as_bytes()).is_some());
    let set_user = [b"acl".as_slice(), b"setuser", b"someone"].map(Str::new);
    if may_be_registry && User::with(user, |user| user.may_run(db, Str::as_args(&set_user))) != Some(true) {
        return Err(Error::fixed(
            "NOPERM this could replace the registry of tenants, so it needs a user that may run ACL SETUSER",
        ));
    }
    Ok(())
}

pub fn was_read() -> bool {
    LIBRARY.get().was_read.get()
}

pub fn set_read(was_read: bool) {
    LIBRARY.get().was_read.set(was_read);
    LIBRARY.get().parts.set(0);
}

pub fn hold_back(earlier: Record) {
    LIBRARY.get().held_back.borrow_mut().insert(earlier.id.clone(), earlier);
}

pub fn held_back() -> Vec<String> {
    LIBRARY.get().held_back.borrow().keys().cloned().collect()
}

pub fn is_held_back(id: &str) -> bool {
    LIBRARY.get().held_back.borrow().contains_key(id)
}

pub fn release(id: &str) {
    LIBRARY.get().held_back.borrow_mut().remove(id);
    note_change(id);
}

pub fn note_change(id: &str) {
    let library = LIBRARY.get();
    if library.parts.get() > 0 {
        library.outdated.borrow_mut().insert(part_of(id, library.parts.get()));
    }
}

/// Somebody else's change to the functions is undone.
pub fn notice_changes(calls: &Calls) {
    if LIBRARY.get().watch.saw(calls, &CHANGING_COMMANDS) {
        LIBRARY.get().parts.set(0);
    }
}

/// Writes a small change at once, so that no snapshot has a tenant's keys without its record.
pub fn write() {
    const AT_ONCE: usize = 2;
    let library = LIBRARY.get();
    if (0..=AT_ONCE).all(|_| write_next()) && !library.working.replace(true) {
        tasks::spawn(async {
            while write_next() {
                tasks::breathe().await;
            }
            library.working.set(false);
        });
    }
}

pub fn write_all() {
    while write_next() {}
}

fn may_write() -> bool {
    // `redis-cli --cluster add-node` turns down a node that has functions.
    let awaits_cluster = || cluster::in_cluster() && host::peers().is_empty() && !cluster::leads();
    was_read()
        && !Ctx::background().state().intersects(State::REPLICA | State::LOADING)
        && !host::is_paused()
        && registry::check_layout().is_ok()
        && !awaits_cluster()
}

/// False if there is nothing that can be done now.
fn write_next() -> bool {
    let library = LIBRARY.get();
    let parts = registry::len().div_ceil(RECORDS_PER_PART).next_power_of_two();
    let is_current = library.parts.get() == parts && library.outdated.borrow().is_empty();
    if registry::is_empty() || is_current || !may_write() {
        return false;
    }
    if library.parts.replace(parts) != parts {
        library.outdated.replace((0..parts).collect());
    }
    // The last first: when the parts have doubled, a record is in its new one before it leaves its old one.
    let Some(part) = library.outdated.borrow_mut().pop_last() else { return false };
    let outcome =
        write_part(part, parts).and_then(|()| if part == 0 { remove_others(parts) } else { Ok(()) });
    if let (false, Err(cause)) = (library.failing.replace(outcome.is_err()), outcome) {
        warn(&cause);
    }
    true
}

fn warn(cause: &Error) {
    host::log_warning(&format!(
        "the RDB and the AOF lack the registry, so back up its file: {}",
        cause.reason()
    ));
}

fn write_part(part: usize, parts: usize) -> Result<()> {
    let mut contents = Contents { layout: settings::layout().settings().clone(), records: BTreeMap::new() };
    for record in registry::matching(|record| part_of(&record.id, parts) == part) {
        let earlier = LIBRARY.get().held_back.borrow().get(&record.id).cloned();
        contents.absorb(earlier.unwrap_or_else(|| Record::clone(&record)));
    }
    let name = format!("{NAME}{part}");
    let mut code = format!("#!lua name={name}\n").into_bytes();
    for line in contents.to_bytes().split_inclusive(|&byte| byte == b'\n') {
        code.extend([COMMENT, line].concat());
    }
    // The server takes no library without a function.
    code.extend(format!("redis.register_function('{name}', function() return 0 end)\n").bytes());
    if list(&name)?.iter().any(|(_, held)| *held == code) {
        Ok(())
    } else {
        change(&[b"LOAD", b"REPLACE", &code])
    }
}

fn remove_others(parts: usize) -> Result<()> {
    let ours: BTreeSet<Vec<u8>> = (0..parts).map(|part| format!("{NAME}{part}").into()).collect();
    let reply =
        Ctx::background().call(c"FUNCTION", &[b"LIST", b"LIBRARYNAME", format!("{NAME}*").as_bytes()])?;
    let names = reply.get().items().filter_map(|library| Some(library.field("library_name")?.bytes()));
    names.filter(|&name| !ours.contains(name)).try_for_each(|name| change(&[b"DELETE", name]))
}

fn change(words: &[&[u8]]) -> Result<()> {
    Ctx::background().write(c"FUNCTION", words).map(|_| LIBRARY.get().watch.discount_one())
}
