//! Taking in new versions of records, wherever they come from, and what follows from each.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::file::Contents;
use super::record::{FOREIGN_KEYS, Life, Record};
use super::{acl, configuration, connections, library, registry, store};
use crate::error::{Result, error};
use crate::namespace::{LayoutSettings, Role};
use crate::settings;
use crate::spaces::{self, Standing};

pub const RECORDS_PER_MESSAGE: usize = 100;

/// Takes in the file's records at load.
pub fn restore(contents: Contents) {
    registry::compare_file_layout(&contents.layout);
    contents.records.into_values().for_each(|record| install(None, &Rc::new(record)));
}

/// Takes in new versions, and returns those that changed anything. May close connections, so it
/// must not run within the command of a client that has a user.
pub fn merge(records: Vec<Record>) -> Vec<Record> {
    let merge_one = |record: Record| {
        let old = registry::find(record.id.as_bytes());
        let new = Rc::new(old.as_ref().map_or_else(|| record.clone(), |old| old.merged(&record)));
        (old.as_ref() != Some(&new)).then(|| {
            install(old.as_ref(), &new);
            connections::on_change(old.as_ref(), &new);
            Record::clone(&new)
        })
    };
    let changed = records.into_iter().filter(Record::is_sound).filter_map(merge_one).collect();
    library::write();
    changed
}

fn install(old: Option<&Rc<Record>>, new: &Rc<Record>) {
    registry::put(new);
    library::note_change(&new.id);
    configuration::apply(new);
    if let Some(root) = FOREIGN_KEYS.iter().position(|&id| id == new.id) {
        spaces::foreign::remember(root);
    }
    old.into_iter().chain([new]).for_each(acl::mark_stale);
    connections::schedule_grace(new);
    if new.is_tenant() {
        update_spaces(new);
    } else if let Role::Run(name) = Role::of(new.id.as_bytes()) {
        match (&new.run, String::from_utf8_lossy(name)) {
            (Some(terms), name) => spaces::enrol_run(&name, new.born, terms, new.paused.value),
            (None, name) => spaces::retire_run(&name),
        }
    }
}

pub fn update_spaces(tenant: &Record) {
    let (id, born, limits) = (&tenant.id, tenant.holder(), tenant.settings.value.limits);
    match tenant.life {
        Life::Live if tenant.suspended.value || library::is_held_back(id) => {
            spaces::enrol(id, born, Standing::Suspended(limits))
        }
        Life::Live => spaces::enrol(id, born, Standing::Active(limits)),
        Life::Deleting => spaces::enrol(id, born, Standing::Deleting),
        Life::Deleted => spaces::retire(id),
    }
}

/// Records on their way to another node.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub layout: LayoutSettings,
    pub records: Vec<Record>,
}

impl Update {
    pub fn of(records: Vec<Record>) -> Self {
        Self { layout: settings::layout().settings().clone(), records }
    }

    /// Merges the records at once. The result saves those that were news.
    pub fn learn(self) -> impl Future<Output = Result<()>> {
        let news = registry::check_layout().and_then(|()| {
            let ours = settings::layout().settings();
            if self.layout == *ours {
                Ok(merge(self.records))
            } else {
                Err(error!("ERR it is set up with {ours}"))
            }
        });
        async move {
            let news = news?;
            if news.is_empty() { Ok(()) } else { store::remember(news).await }
        }
    }
}
