//! The commands in the ACL of a login from the registry.
//!
//! It is an allow-list without the native `KEYS`, `SCAN`, `FLUSHDB` and their kin, so that the
//! user stays harmless on a server without the module.

use std::collections::BTreeSet;

use crate::rewrite::{Catalogue, Flags, Kind, Spec};
use crate::{cluster, host, settings};

/// Granted whole, less what a namespace does not allow. A saved rule that named a command of ours
/// would keep a server without the module from starting.
const CATEGORIES: [&str; 6] = ["read", "write", "connection", "transaction", "scripting", "pubsub"];

/// Tells the selector for scripts from an operator's. No namespace has this channel.
pub const SELECTOR_MARK: &str = "&__ns__:scripts";

pub fn command_rules(catalogue: &Catalogue, read_only: bool) -> Vec<String> {
    let native: Vec<&Spec> =
        catalogue.commands().iter().filter(|spec| !spec.name.starts_with("ns.")).collect();
    let leaves = native.iter().flat_map(|spec| spec.leaves());
    let categories: Vec<&str> =
        CATEGORIES.into_iter().filter(|&name| !(read_only && name == "write")).collect();
    // `COMMAND` is the one container that runs by itself too.
    let mut rules = vec!["+command".to_owned()];
    if host::knows_callers() {
        rules.extend(categories.iter().map(|category| format!("+@{category}")));
        rules.extend(leaves.filter_map(|spec| exception(spec, &categories, read_only)));
    } else {
        // Plain commands are not rewritten here, so only those without keys are safe.
        let keyless =
            |spec: &&Spec| matches!(spec.rule.kind, Kind::Harmless | Kind::Subscribe | Kind::Unsubscribe);
        rules.extend(leaves.filter(keyless).map(|spec| format!("+{}", spec.name)));
        rules.extend(
            native
                .iter()
                .filter(|spec| spec.has_twin() && !(read_only && writes(spec)))
                .map(|spec| format!("+ns.{}", spec.name)),
        );
        rules.extend(["whoami", "usage", "help", "relay"].map(|name| format!("+ns.{name}")));
    }
    // The server lists its commands in no fixed order.
    rules[1 + if host::knows_callers() { categories.len() } else { 0 }..].sort_unstable();
    rules.extend(script_selector(&native).filter(|_| host::knows_callers() && !cluster::in_cluster()));
    rules
}

/// Lets a script declare logical keys. Its calls are held to the login's own key patterns all the same.
fn script_selector(native: &[&Spec]) -> Option<String> {
    let scripts =
        native.iter().filter(|spec| spec.rule.kind == Kind::Script && spec.name.starts_with("eval"));
    let names: BTreeSet<&str> = scripts.map(|spec| spec.name.as_str()).collect();
    (!names.is_empty())
        .then(|| format!("(~* resetchannels {SELECTOR_MARK} +{})", Vec::from_iter(names).join(" +")))
}

fn writes(spec: &Spec) -> bool {
    spec.flags.contains(Flags::WRITE) || spec.rule.kind == Kind::Publish
}

/// The rule for a command that the categories get wrong.
fn exception(spec: &Spec, categories: &[&str], read_only: bool) -> Option<String> {
    let granted = categories.iter().any(|category| spec.in_category(category));
    let wanted = match spec.rule.kind {
        Kind::Refused | Kind::Answer(_) => false,
        _ if read_only && writes(spec) => false,
        _ if spec.flags.contains(Flags::MODULE) => {
            settings::get().module_commands.borrow().matches(spec.name.as_bytes())
        }
        _ => granted || spec.rule.kind == Kind::Harmless,
    };
    (granted != wanted).then(|| format!("{}{}", if wanted { '+' } else { '-' }, spec.name))
}
