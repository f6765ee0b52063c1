//! Reads the catalogue from the running server, and again when another module comes or goes.

use std::cell::Cell;

use crate::error::Result;
use crate::host::{self, Ctx, Global, Intercepted, ReplyRef, SharedStr};
use crate::rewrite::{Catalogue, Entry, Find, KeySpec, KeyUse, Spec};
use crate::tenants;

pub struct Commands {
    pub catalogue: Catalogue,
    /// By `Spec::word_id`: the native name for `argv[0]`, and the name of the twin.
    names: Vec<(SharedStr, SharedStr)>,
}

impl Commands {
    #[inline]
    pub fn native_name(&self, spec: &Spec) -> host::Str {
        self.names[spec.word_id].0.share()
    }

    /// `ns.<word>`.
    #[inline]
    pub fn twin_name(&self, spec: &Spec) -> host::Str {
        self.names[spec.word_id].1.share()
    }
}

static CURRENT: Global<Cell<Option<&'static Commands>>> = Global::new();

#[inline(always)]
pub fn current() -> &'static Commands {
    CURRENT.get().get().unwrap_or_else(|| load().expect("COMMAND answered at load"))
}

pub fn asks_for_namespace(command: &Intercepted) -> bool {
    current().catalogue.find(command.name().bytes()).is_some_and(Entry::asks_for_namespace)
}

pub fn outdate() {
    CURRENT.get().set(None);
}

/// An old catalogue is never freed: queued and blocked commands point into it.
#[cold]
pub fn load() -> Result<&'static Commands> {
    let reply = Ctx::background().call(c"COMMAND", &[])?;
    let catalogue = Catalogue::new(reply.get().items().filter_map(read_command).collect());
    let names = catalogue.commands().iter().map(|spec| {
        let twin = format!("ns.{}", spec.name.strip_prefix("ns.").unwrap_or(&spec.name));
        (SharedStr::new(spec.word.as_bytes()), SharedStr::new(twin.as_bytes()))
    });
    let commands: &Commands = Box::leak(Box::new(Commands { names: names.collect(), catalogue }));
    CURRENT.get().set(Some(commands));
    tenants::learn_commands(&commands.catalogue);
    Ok(commands)
}

pub fn texts(list: ReplyRef) -> Vec<String> {
    list.items().map(|item| item.text().trim_start_matches('@').to_owned()).collect()
}

/// `None`, which leaves the command unknown and so refused, if the entry has another shape.
fn read_command(entry: ReplyRef) -> Option<Spec> {
    Some(Spec {
        categories: texts(entry.item(6)?),
        tips: texts(entry.item(7)?),
        key_specs: entry.item(8)?.items().map(read_key_spec).collect::<Option<_>>()?,
        subcommands: entry.item(9)?.items().filter_map(read_command).collect(),
        ..Spec::new(&entry.item(0)?.text(), entry.item(1)?.integer()? as i32, texts(entry.item(2)?))
    })
}

fn read_key_spec(spec: ReplyRef) -> Option<KeySpec> {
    Some(KeySpec {
        usage: KeyUse::named(&texts(spec.field("flags")?)),
        find: read_find(spec).unwrap_or(Find::Unknown),
    })
}

fn read_find(spec: ReplyRef) -> Option<Find> {
    let keys = spec.field("find_keys")?.field("spec")?;
    let size = |map: ReplyRef, name| usize::try_from(map.field(name)?.integer()?).ok();
    let index = size(spec.field("begin_search")?.field("spec")?, "index").filter(|&index| index > 0)?;
    let step = size(keys, "keystep")?;
    match keys.field("lastkey") {
        Some(last) => {
            (size(keys, "limit")? <= 1).then_some(Find::Range { index, last: last.integer()? as isize, step })
        }
        None => Some(Find::Counted {
            index,
            count_at: size(keys, "keynumidx")?,
            first: size(keys, "firstkey")?,
            step,
        }),
    }
}
