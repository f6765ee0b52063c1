//! `NS.<X>` for each X, with the flags, categories, keys and documentation of X.

use crate::dispatch::catalogue::texts;
use crate::dispatch::handoff::packed_keys_at;
use crate::dispatch::relay::Relay;
use crate::error::Result;
use crate::host::{self, ArgumentDoc, Ctx, KeyRange, Metadata, ReplyRef};
use crate::rewrite::{Catalogue, Find, Flags, KeySpec, KeyUse, Spec};

/// Flags as `COMMAND` names them, and as the module API does. No other is passed on.
const FLAGS: [(&str, &str); 12] = [
    ("write", "write"),
    ("readonly", "readonly"),
    ("admin", "admin"),
    ("denyoom", "deny-oom"),
    ("noscript", "deny-script"),
    ("loading", "allow-loading"),
    ("stale", "allow-stale"),
    ("pubsub", "pubsub"),
    ("fast", "fast"),
    ("blocking", "blocking"),
    ("skip_monitor", "no-monitor"),
    ("no_mandatory_keys", "no-mandatory-keys"),
];

pub fn register(ctx: Ctx, catalogue: &Catalogue) -> Result<()> {
    let reply = ctx.call(c"COMMAND", &[b"DOCS"])?;
    let docs: foldhash::HashMap<&[u8], ReplyRef> =
        reply.get().pairs().map(|(name, doc)| (name.bytes(), doc)).collect();
    for spec in catalogue.commands().iter().filter(|spec| spec.has_twin()) {
        let (name, doc) = (format!("ns.{}", spec.name), docs.get(spec.name.as_bytes()).copied());
        if spec.subcommands.is_empty() {
            ctx.create_command::<Relay>(&name, &metadata(spec, doc))?;
            continue;
        }
        let container = ctx.create_container(&name, &metadata(spec, doc))?;
        for leaf in spec.subcommands.iter().filter(|leaf| leaf.has_twin()) {
            let doc = doc.and_then(|doc| doc.field("subcommands")?.field(&leaf.name));
            ctx.create_subcommand::<Relay>(
                &container,
                leaf.subcommand_name().unwrap_or_default(),
                &metadata(leaf, doc),
            )?;
        }
    }
    Ok(())
}

fn metadata(spec: &Spec, doc: Option<ReplyRef>) -> Metadata {
    let mut flags: Vec<&str> = FLAGS
        .iter()
        .filter(|(native, _)| spec.flag_names.iter().any(|own| own == native))
        .map(|&(_, ours)| ours)
        .collect();
    if spec.may_replicate() && !spec.flags.contains(Flags::WRITE) {
        flags.push("may-replicate");
    }
    // Redis 7.0 would check declared keys under their logical names, and takes a route at the end.
    let declares_keys = host::knows_callers();
    let mut keys: Vec<KeyRange> =
        spec.key_specs.iter().filter(|_| declares_keys).filter_map(key_range).collect();
    let mut keys_move = declares_keys && keys.len() < spec.key_specs.len();
    if let Some(index) = packed_keys_at(spec) {
        (keys, keys_move) = (vec![KeyRange::for_routing(index)], true);
    }
    let summary = doc.and_then(|doc| doc.field("summary")).map(ReplyRef::text).unwrap_or_default();
    Metadata {
        flags: flags.join(" "),
        categories: spec.categories.join(" "),
        tips: spec.tips.join(" "),
        arity: if declares_keys { spec.arity } else { -spec.arity.abs() },
        summary: format!("In the caller's namespace: {summary}"),
        keys,
        keys_move,
        arguments: arguments(doc),
    }
}

fn key_range(&KeySpec { find, usage }: &KeySpec) -> Option<KeyRange> {
    let range = KeyRange {
        read: usage.contains(KeyUse::ACCESS),
        written: usage.is_written(),
        not_key: usage.contains(KeyUse::NOT_KEY),
        ..KeyRange::default()
    };
    match find {
        Find::Range { index, last, step } => {
            Some(KeyRange { index: index as i32, last: last as i32, step: step as i32, ..range })
        }
        Find::Counted { index, count_at, first, step } => Some(KeyRange {
            index: index as i32,
            counted: Some((count_at as i32, first as i32)),
            step: step as i32,
            ..range
        }),
        Find::Unknown => None,
    }
}

fn arguments(doc: Option<ReplyRef>) -> Vec<ArgumentDoc> {
    let describe = |argument: ReplyRef| {
        let text = |name| argument.field(name).map(ReplyRef::text);
        ArgumentDoc {
            name: text("display_text").or_else(|| text("name")).unwrap_or_default(),
            kind: text("type").unwrap_or_default(),
            token: text("token"),
            flags: argument.field("flags").map(texts).unwrap_or_default(),
            parts: arguments(Some(argument)),
        }
    };
    doc.and_then(|doc| doc.field("arguments")).into_iter().flat_map(ReplyRef::items).map(describe).collect()
}
