//! `ns.*` settings that `CONFIG SET` has changed. Each is a record, so it travels and lasts as tenants do.
//!
//! At a start, the config file wins if its value was changed later. To tell, each node keeps a note
//! of what its own file said. Notes go into its registry file, and nowhere else.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::record::{Configured, NOTE, Record, SETTING, Versioned, micros, now_us};
use super::watch::{Calls, Watch};
use super::{registry, store};
use crate::host::{self, Ctx, Global, ServerInfo, State};
use crate::tasks;

type Values = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct Configuration {
    /// Keyed by the name without `ns.`, as are the others.
    in_force: RefCell<Values>,
    in_file: RefCell<Values>,
    /// When `in_file` was true, in Unix microseconds.
    file_read_at: Cell<u64>,
    /// The notes of the last run; `None` once the start is over.
    old_notes: RefCell<Option<BTreeMap<String, Versioned<Configured>>>>,
    noted: RefCell<BTreeSet<String>>,
    /// Changed by `CONFIG SET`, and not in the registry yet.
    changed: RefCell<BTreeSet<String>>,
    applying: Cell<bool>,
    rewrites: Watch,
}

static CONFIGURATION: Global<Configuration> = Global::new();

fn read_values() -> Values {
    let Ok(reply) = Ctx::background().call(c"CONFIG", &[b"GET", b"ns.*"]) else { return Values::new() };
    let pairs = reply.get().pairs();
    pairs
        .filter_map(|(name, value)| {
            Some((name.text().strip_prefix("ns.")?.to_owned(), value.bytes().to_vec()))
        })
        .collect()
}

pub fn load(notes: Vec<Record>) {
    let own = CONFIGURATION.get();
    own.in_force.replace(read_values());
    own.in_file.replace(read_values());
    own.file_read_at.set(now_us());
    own.rewrites.saw(&Calls::count(), &[c"cmdstat_config|rewrite"]);
    own.old_notes.replace(Some(
        notes.into_iter().map(|note| (note.id[NOTE.len()..].to_owned(), note.configured)).collect(),
    ));
}

/// When the config file's value was changed, if that was after the record's. Only at a start.
fn edited_at(name: &str, record: &Record) -> Option<u64> {
    let own = CONFIGURATION.get();
    let (noted_at, known) = match own.old_notes.borrow().as_ref()?.get(name) {
        Some(note) => (note.version(), note.value.in_file.clone()),
        None => (0, record.configured.value.in_file.clone()),
    };
    own.in_file
        .borrow()
        .get(name)
        .filter(|&value| *value != known && *value != record.configured.value.value)?;
    let info = ServerInfo::read(c"server");
    let path = OsStr::from_bytes(info.field(c"config_file").unwrap_or_default());
    let modified = std::fs::metadata(path).and_then(|file| file.modified()).ok().map(micros);
    // If the file is as it was, the value comes from the command line or an included file.
    let started = own.file_read_at.get();
    let at = modified.filter(|&at| at > noted_at).map_or(started, |at| at.min(started));
    (at > record.configured.version()).then_some(at)
}

/// Puts a record into force, if it is a setting's.
pub fn apply(record: &Record) {
    let own = CONFIGURATION.get();
    let Some(name) = record.id.strip_prefix(SETTING) else { return };
    // Another release may have settings that this one lacks.
    let Some(in_file) = own.in_file.borrow().get(name).cloned() else { return };
    let value =
        if edited_at(name, record).is_some() { in_file } else { record.configured.value.value.clone() };
    if own.in_force.borrow().get(name) == Some(&value) {
        return;
    }
    notice_rewrite(&Calls::count());
    own.applying.set(true);
    let outcome =
        Ctx::background().call(c"CONFIG", &[b"SET", format!("ns.{name}").as_bytes(), &value]).map(drop);
    own.applying.set(false);
    own.in_force.replace(read_values());
    match outcome {
        Ok(()) => {
            host::log_notice(&format!("ns.{name} is {}, as it was last set", crate::error::quoted(&value)))
        }
        Err(cause) => host::log_warning(&format!("cannot take over ns.{name}: {}", cause.reason())),
    }
}

fn record_of(name: &str, version: impl FnOnce(&mut Versioned<Configured>, Configured)) -> Option<Record> {
    let (own, id) = (CONFIGURATION.get(), format!("{SETTING}{name}"));
    let configured = Configured {
        value: own.in_force.borrow().get(name)?.clone(),
        in_file: own.in_file.borrow().get(name)?.clone(),
    };
    let known = registry::find(id.as_bytes());
    if known.as_ref().is_some_and(|known| known.configured.value == configured) {
        return None;
    }
    let mut record = known.map_or_else(|| Record { id, ..Record::default() }, |known| Record::clone(&known));
    version(&mut record.configured, configured);
    Some(record)
}

/// Whether the change is one to pass on.
pub fn on_config_set(name: &[u8]) -> bool {
    let own = CONFIGURATION.get();
    let Some(name) = name.strip_prefix(b"ns.").filter(|_| !own.applying.get()) else { return false };
    notice_rewrite(&Calls::count());
    own.in_force.replace(read_values());
    let is_primary = !Ctx::background().state().contains(State::REPLICA);
    own.changed.borrow_mut().extend(is_primary.then(|| String::from_utf8_lossy(name).into_owned()));
    is_primary
}

/// The records for the values in force that the registry lacks.
pub fn take_changes() -> Vec<Record> {
    CONFIGURATION.get().changed.take().iter().filter_map(|name| record_of(name, Versioned::set)).collect()
}

/// After `CONFIG REWRITE` the file says what is in force.
pub fn notice_rewrite(calls: &Calls) {
    let own = CONFIGURATION.get();
    if own.rewrites.saw(calls, &[c"cmdstat_config|rewrite"]) {
        own.in_file.replace(own.in_force.borrow().clone());
        own.file_read_at.set(now_us());
        own.noted.take();
    }
}

/// The records for the edits of the config file, once the data's records are in too.
pub fn end_start() -> Vec<Record> {
    let own = CONFIGURATION.get();
    if own.old_notes.borrow().is_none() {
        return Vec::new();
    }
    let edited = |(name, record): (String, Record)| {
        let at = edited_at(&name, &record)?;
        record_of(&name, |versioned, value| *versioned = Versioned::at(at, value))
    };
    let records = with_records().into_iter().filter_map(edited).collect();
    own.old_notes.take();
    records
}

fn with_records() -> Vec<(String, Record)> {
    let find = |name: &String| {
        Some((name.clone(), Record::clone(&*registry::find(format!("{SETTING}{name}").as_bytes())?)))
    };
    CONFIGURATION.get().in_file.borrow().keys().filter_map(find).collect()
}

pub fn tick() {
    let own = CONFIGURATION.get();
    let unnoted = with_records().into_iter().filter(|(name, _)| own.noted.borrow_mut().insert(name.clone()));
    let note = |(name, _): (String, Record)| {
        let said = Configured { value: Vec::new(), in_file: own.in_file.borrow()[&name].clone() };
        Record {
            id: format!("{NOTE}{name}"),
            configured: Versioned::at(own.file_read_at.get(), said),
            ..Record::default()
        }
    };
    let notes: Vec<Record> = unnoted.map(note).collect();
    if !notes.is_empty() {
        tasks::spawn(async { _ = store::remember(notes).await });
    }
}
