//! A small catalogue with one command of each shape, for tests and fuzzing without a server.

pub use super::Catalogue;
use super::{Find, KeySpec, KeyUse, Spec};

pub fn catalogue() -> Catalogue {
    let range = |index, last, step, usage| KeySpec { find: Find::Range { index, last, step }, usage };
    let counted =
        |index, usage| KeySpec { find: Find::Counted { index, count_at: 0, first: 1, step: 1 }, usage };
    let unknown = KeySpec { find: Find::Unknown, usage: KeyUse::RO };
    let (read, written) = (range(1, 0, 1, KeyUse::RO), range(1, 0, 1, KeyUse::RW));
    let command = |name: &str, arity, flags: &str, key_specs: &[KeySpec]| Spec {
        key_specs: key_specs.to_vec(),
        ..Spec::new(name, arity, flags.split_whitespace().map(String::from).collect())
    };
    Catalogue::new(vec![
        command("get", 2, "readonly", &[read]),
        command("set", -3, "write denyoom", &[written]),
        command("setex", 4, "write denyoom", &[written]),
        command("setbit", 4, "write denyoom", &[written]),
        command("setrange", 4, "write denyoom", &[written]),
        command("bitfield", -2, "write denyoom", &[written]),
        command("expire", -3, "write", &[written]),
        command("append", 3, "write denyoom", &[written]),
        command("del", -2, "write", &[range(1, -1, 1, KeyUse::RM | KeyUse::DELETE)]),
        command("persist", 2, "write", &[written]),
        command("ttl", 2, "readonly", &[read]),
        command("move", 3, "write", &[written]),
        command("copy", -3, "write denyoom", &[read, range(2, 0, 1, KeyUse::OW)]),
        command("mset", -3, "write denyoom", &[range(1, -1, 2, KeyUse::OW)]),
        command("blpop", -3, "write blocking", &[range(1, -2, 1, KeyUse::RW)]),
        command("zunionstore", -4, "write denyoom", &[written, counted(2, KeyUse::RO)]),
        command("eval", -3, "noscript", &[counted(2, KeyUse::RW)]),
        command("sort", -2, "write denyoom", &[read, unknown]),
        command("georadiusbymember", -5, "write denyoom", &[read, unknown]),
        command("xread", -4, "readonly blocking", &[unknown]),
        command("xreadgroup", -7, "write blocking", &[unknown]),
        command("publish", 3, "", &[]),
        command("subscribe", -2, "", &[]),
        command("keys", 2, "readonly", &[]),
        command("ping", -1, "", &[]),
        Spec {
            subcommands: vec![command("xgroup|create", -5, "write", &[range(2, 0, 1, KeyUse::RW)])],
            ..command("xgroup", -2, "", &[])
        },
        command("JSON.MGET", -3, "readonly module", &[read]),
        command("future.keyless", -1, "", &[]),
        command("future.keyword", -2, "write", &[read, unknown]),
        command("future.blocking", -2, "write blocking", &[written]),
    ])
}

/// Runs every pure step on one command, and returns it rewritten for the tenant `a`.
pub fn rewrite(catalogue: &Catalogue, args: &[&[u8]]) -> crate::error::Result<Vec<Vec<u8>>> {
    use crate::namespace::{Layout, LayoutSettings};
    let settings =
        LayoutSettings { prefix_format: "%s:".into(), slot_safe: false, shadow_prefix: "shadow:".into() };
    let prefix = Layout::new(settings)?.tenant(b"a")?;
    let super::Request { spec, start, .. } = catalogue.request(catalogue.find(args[0]), args)?;
    let args = &args[start..];
    let keys =
        super::plan(spec, args, &super::View { prefix: &prefix, shadow: false, subscribes_natively: false })?;
    let mut rewritten: Vec<Vec<u8>> = args.iter().map(|arg| arg.to_vec()).collect();
    rewritten[0] = spec.word.as_bytes().to_vec();
    for (index, _) in keys.all() {
        assert_eq!(rewritten[index], args[index], "argument {index} is prefixed twice");
        prefix.join(args[index], &mut rewritten[index]);
    }
    if !spec.accepts(args.len()) {
        return Err(spec.wrong_arity());
    }
    super::unsorted_option(args);
    super::demand(spec, args);
    super::other_database(spec, args);
    spec.rule.wait.map(|wait| (super::timeout_ms(wait, args), super::stream_ids(args)));
    Ok(rewritten)
}

/// Fails if the rewrite does anything to an argument but add the prefix.
pub fn check_rewrite(catalogue: &Catalogue, args: &[&[u8]]) {
    let Ok(result) = rewrite(catalogue, args) else { return };
    for (after, before) in result.iter().skip(1).rev().zip(args.iter().rev()) {
        assert!(after == before || after.strip_prefix(b"a:") == Some(before));
    }
}
