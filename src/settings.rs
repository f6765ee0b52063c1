//! The `ns.*` settings.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;

use crate::error::{Error, Result, error};
use crate::host::{self, Ctx, Global, Setting, State};
use crate::namespace::{Globs, Layout, LayoutSettings};

/// Families of other modules' commands that touch only the keys that the catalogue finds.
const MODULE_COMMANDS: &str = "json.* bf.* cf.* cms.* topk.* tdigest.* vadd vcard vdim vemb vgetattr vinfo \
    vismember vlinks vrandmember vrange vrem vsetattr vsim";

/// A century: any TTL in milliseconds, added to the time, stays far from overflow.
pub const LONGEST_TTL: u64 = 100 * 365 * 24 * 3600;

pub const NEEDS_FILTER: Error = Error::fixed("ERR this needs Redis 7.2 or later, or Valkey");

#[derive(Default)]
pub struct Settings {
    pub tenant_users: RefCell<Globs>,
    pub module_commands: RefCell<Globs>,
    pub shadow_readthrough: RefCell<Globs>,
    pub shadow_ttl: Cell<i64>,
    pub shadow_watermark: Cell<i64>,
    pub shadow_maxmemory: Cell<i64>,
    pub register_rate: Cell<i64>,
    pub lookahead: Cell<bool>,
    pub in_cluster: Cell<bool>,
    prefix_format: RefCell<String>,
    slot_safe_prefix: RefCell<String>,
    shadow_prefix: RefCell<String>,
    registry_file: RefCell<String>,
    layout: OnceCell<Layout>,
}

static SETTINGS: Global<Settings> = Global::new();

#[inline]
pub fn get() -> &'static Settings {
    SETTINGS.get()
}

#[inline]
pub fn layout() -> &'static Layout {
    get().layout.get().expect("settings are loaded first")
}

/// Absolute, so that a later `CONFIG SET dir` does not move it.
pub fn registry_file() -> Result<PathBuf> {
    std::path::absolute(&*get().registry_file.borrow())
        .map_err(|cause| error!("ERR ns.registry-file: {cause}"))
}

pub fn load(ctx: Ctx) -> Result<()> {
    let settings = get();
    ctx.load_settings(vec![
        (c"prefix-format", fixed("%s:", &settings.prefix_format)),
        (c"slot-safe-prefix", fixed("auto", &settings.slot_safe_prefix)),
        (c"shadow-prefix", fixed("shadow:", &settings.shadow_prefix)),
        (c"registry-file", fixed("ns-registry.db", &settings.registry_file)),
        (c"tenant-users", user_globs(&settings.tenant_users)),
        (
            c"module-commands",
            globs(MODULE_COMMANDS, &settings.module_commands, |list| {
                Ok(Globs::parse(&list.to_ascii_lowercase()))
            }),
        ),
        (c"shadow-readthrough", globs("", &settings.shadow_readthrough, |list| Ok(Globs::parse(list)))),
        (c"shadow-ttl", Setting::Number(7200, 1..=LONGEST_TTL as i64, &settings.shadow_ttl)),
        (c"shadow-watermark", Setting::Number(75, 0..=100, &settings.shadow_watermark)),
        (c"shadow-maxmemory", Setting::Bytes(&settings.shadow_maxmemory)),
        (c"register-rate", Setting::Number(5, 0..=1_000_000, &settings.register_rate)),
        (c"lookahead", Setting::Switch(true, &settings.lookahead)),
    ])?;
    settings.in_cluster.set(ctx.state().contains(State::CLUSTER));
    let layout = Layout::new(LayoutSettings {
        prefix_format: settings.prefix_format.take(),
        slot_safe: slot_safe(&settings.slot_safe_prefix.take(), settings.in_cluster.get())?,
        shadow_prefix: settings.shadow_prefix.take(),
    })?;
    settings.layout.get_or_init(|| layout);
    Ok(())
}

fn slot_safe(choice: &str, in_cluster: bool) -> Result<bool> {
    if in_cluster && !host::knows_callers() {
        return Err(Error::fixed("ERR cluster mode needs Redis 7.2 or later, or Valkey"));
    }
    match choice.to_ascii_lowercase().as_str() {
        "auto" => Ok(in_cluster),
        "yes" => Ok(true),
        "no" if in_cluster => Err(Error::fixed(
            "ERR ns.slot-safe-prefix no would put keys in the wrong slots of a cluster; use auto",
        )),
        "no" => Ok(false),
        _ => Err(Error::fixed("ERR ns.slot-safe-prefix must be auto, yes or no")),
    }
}

fn fixed(default: &'static str, slot: &'static RefCell<String>) -> Setting {
    Setting::Fixed(
        default,
        Box::new(|value| {
            slot.replace(
                str::from_utf8(value)
                    .map_err(|_| Error::fixed("ERR the value must be UTF-8"))?
                    .trim()
                    .to_owned(),
            );
            Ok(())
        }),
    )
}

fn globs(default: &'static str, slot: &'static RefCell<Globs>, parse: fn(&[u8]) -> Result<Globs>) -> Setting {
    Setting::Text(default, Box::new(move |list| parse(list).map(|globs| drop(slot.replace(globs)))))
}

/// Globs of users, which mean nothing to a filter that cannot tell who is calling.
fn user_globs(slot: &'static RefCell<Globs>) -> Setting {
    globs("", slot, |list| {
        Some(Globs::parse(list)).filter(|globs| globs.is_empty() || host::knows_callers()).ok_or(NEEDS_FILTER)
    })
}
