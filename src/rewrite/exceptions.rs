//! The one table written by hand. All else about a command comes from the running server.
//!
//! A command that is not listed is namespaced if the server can say where all its keys are, and
//! refused otherwise. So the commands of a future server fail closed.

use super::rule::{Answer, Effect, Expiry, Footprint, Growth, KeyRule, Kind, Rule, Shape, Sources, Wait};
use super::spec::{Find, Flags, KeySpec, KeyUse, Spec};

/// Writes in these categories change a value where it is, and leave its TTL alone.
const COLLECTIONS: [&str; 9] =
    ["array", "bitmap", "geo", "hash", "hyperloglog", "list", "set", "sortedset", "stream"];

const fn range(last: isize, step: usize, usage: KeyUse) -> KeySpec {
    KeySpec { find: Find::Range { index: 1, last, step }, usage }
}

const JSON_MGET: &[KeySpec] = &[range(-2, 1, KeyUse::RO)];
const JSON_MSET: &[KeySpec] = &[range(-1, 3, KeyUse::RW)];
const SKETCH_MERGE: &[KeySpec] = &[
    range(0, 1, KeyUse::RW),
    KeySpec { find: Find::Counted { index: 2, count_at: 0, first: 1, step: 1 }, usage: KeyUse::RO },
];

pub fn rule_for(spec: &Spec) -> Rule {
    let usual = derived(spec);
    let kind = |kind| Rule { kind, ..usual };
    let answer = |answer| kind(Kind::Answer(answer));
    let noticed = |effect| Rule { effect: Some(effect), ..kind(Kind::Harmless) };
    let keys = |keys| Rule { keys, ..kind(Kind::Data) };
    let waits = |wait, reply| Rule { wait: Some(wait), reply, ..kind(Kind::Data) };
    let expiry = |expiry| Rule { expiry, ..usual };
    let replaces = |expiry| Rule { expiry, growth: Growth::Replacement, ..usual };
    let grows = |growth| Rule { growth, ..usual };
    let stores = |sources, rule| Rule { growth: Growth::From(sources), expiry: Expiry::Unknown, ..rule };

    match spec.name.as_str() {
        // Keys that the server's specifications do not give.
        "sort" | "sort_ro" => stores(Sources::First, keys(KeyRule::Sort)),
        "georadius" => stores(Sources::First, keys(KeyRule::GeoRadius(6))),
        "georadiusbymember" => stores(Sources::First, keys(KeyRule::GeoRadius(5))),
        "xread" | "xreadgroup" => Rule { keys: KeyRule::Streams, ..waits(Wait::BlockOption, Shape::Streams) },
        "json.mget" => keys(KeyRule::Instead(JSON_MGET)),
        "json.mset" => keys(KeyRule::Instead(JSON_MSET)),
        "cms.merge" | "tdigest.merge" => keys(KeyRule::Instead(SKETCH_MERGE)),
        "migrate" | "json.debug" => kind(Kind::Refused),

        // Replies that name keys, and commands that wait.
        "blpop" | "brpop" | "bzpopmin" | "bzpopmax" => waits(Wait::LastArgument, Shape::Popped),
        "blmpop" | "bzmpop" => waits(Wait::FirstArgument, Shape::Popped),
        "blmove" | "brpoplpush" => waits(Wait::LastArgument, Shape::Nowhere),
        "lmpop" | "zmpop" => Rule { reply: Shape::Popped, ..usual },
        "xpending"
        | "xclaim"
        | "xautoclaim"
        | "xnack"
        | "xinfo|consumers"
        | "xgroup|setid"
        | "xgroup|createconsumer"
        | "xgroup|delconsumer" => Rule { reply: Shape::InErrors, ..usual },

        // What writes do to TTLs and to memory.
        "set" => replaces(Expiry::InOptions),
        "setex" => replaces(Expiry::BeforeValue(1000)),
        "psetex" => replaces(Expiry::BeforeValue(1)),
        "getset" | "mset" | "msetex" => replaces(Expiry::Unknown),
        "expire" => expiry(Expiry::Expire { unit: 1000, absolute: false }),
        "pexpire" => expiry(Expiry::Expire { unit: 1, absolute: false }),
        "expireat" => expiry(Expiry::Expire { unit: 1000, absolute: true }),
        "pexpireat" => expiry(Expiry::Expire { unit: 1, absolute: true }),
        "persist" => expiry(Expiry::Persist),
        "append" | "decr" | "decrby" | "delex" | "delifeq" | "getdel" | "incr" | "incrby" | "incrbyfloat"
        | "setnx" => expiry(Expiry::Kept),
        "del" | "unlink" => Rule { removes: true, ..expiry(Expiry::Kept) },
        "rename" | "renamenx" => expiry(Expiry::Carried),
        "increx" => expiry(Expiry::UnlessSet),
        "ttl" | "pttl" | "expiretime" | "pexpiretime" => expiry(Expiry::Asks),
        "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" | "pfdebug" => Rule { maintains: true, ..usual },
        "setrange" => Rule { growth: Growth::SetRange, ..expiry(Expiry::Kept) },
        "setbit" => grows(Growth::SetBit),
        "bitfield" => grows(Growth::BitField),
        "restore" | "restore-asking" => Rule { maintains: true, ..grows(Growth::Opaque) },
        "sunionstore" | "zunionstore" => stores(Sources::All, usual),
        "sinterstore" | "zinterstore" => stores(Sources::Smallest, usual),
        "bitop" | "pfmerge" => stores(Sources::Largest, usual),
        "move" => Rule { effect: Some(Effect::CrossDatabase), ..expiry(Expiry::Carried) },
        "copy" => Rule {
            effect: Some(Effect::CrossDatabase),
            expiry: Expiry::Carried,
            ..stores(Sources::First, usual)
        },
        "sdiffstore" | "zdiffstore" | "zrangestore" | "geosearchstore" => stores(Sources::First, usual),

        "watch" => Rule { binds_connection: true, ..usual },
        "eval" | "eval_ro" | "evalsha" | "evalsha_ro" | "fcall" | "fcall_ro" => kind(Kind::Script),
        "publish" | "spublish" => kind(Kind::Publish),
        "subscribe" | "psubscribe" | "ssubscribe" => kind(Kind::Subscribe),
        "unsubscribe" | "punsubscribe" | "sunsubscribe" => kind(Kind::Unsubscribe),

        // Keyless commands that the module answers.
        "keys" => answer(Answer::Keys),
        "scan" => answer(Answer::Scan),
        "dbsize" => answer(Answer::DbSize),
        "randomkey" => answer(Answer::RandomKey),
        "flushdb" => answer(Answer::FlushDb),
        "flushall" => answer(Answer::FlushAll),
        "pubsub|channels" | "pubsub|shardchannels" => answer(Answer::Channels),
        "pubsub|numsub" | "pubsub|shardnumsub" => answer(Answer::Subscribers),
        "pubsub|numpat" => answer(Answer::Patterns),
        "info" => answer(Answer::Info),
        "client|list" => answer(Answer::ClientList),
        "client|tracking" => answer(Answer::Tracking),
        "client|caching" => answer(Answer::Caching),
        "client|trackinginfo" => answer(Answer::TrackingInfo),
        "client|kill" => answer(Answer::ClientKill),
        "client|unblock" => answer(Answer::ClientUnblock),
        "slowlog|get" | "slowlog|len" => answer(Answer::SlowLog),
        "slowlog|reset" => answer(Answer::SlowLogReset),
        "config|get" => answer(Answer::ConfigGet),

        // Keyless commands that a confined user may run.
        "auth" => noticed(Effect::Auth),
        "hello" => noticed(Effect::Hello),
        "reset" => noticed(Effect::Reset),
        "multi" => noticed(Effect::Multi),
        "exec" => noticed(Effect::Exec),
        "discard" => noticed(Effect::Discard),
        "select" => noticed(Effect::Select),
        "echo" => noticed(Effect::Echo),
        "script|load" => Rule { is_costly: true, ..noticed(Effect::ScriptLoad) },
        "script|exists" | "command" | "command|docs" | "command|info" | "command|list" => {
            Rule { is_costly: true, ..kind(Kind::Harmless) }
        }
        "command|getkeys" | "command|getkeysandflags" => noticed(Effect::GetKeys),
        "function|load" | "function|restore" => Rule { effect: Some(Effect::LoadFunctions), ..usual },
        "save" | "bgsave" | "bgrewriteaof" | "shutdown" | "failover" | "replicaof" | "slaveof" => {
            Rule { effect: Some(Effect::Snapshot), ..usual }
        }
        "acl|setuser" => Rule { effect: Some(Effect::SetUser), ..usual },
        "config|set" => Rule { effect: Some(Effect::ConfigSet), ..answer(Answer::ConfigSet) },
        "ping" | "quit" | "time" | "role" | "unwatch" | "wait" | "waitaof" | "readonly" | "readwrite"
        | "asking" | "slowlog|help" | "acl|whoami" | "command|count" | "command|help" | "client|capa"
        | "client|getname" | "client|getredir" | "client|help" | "client|id" | "client|info"
        | "client|no-touch" | "client|reply" | "client|setinfo" | "client|setname" | "cluster|info"
        | "cluster|keyslot" | "cluster|myid" | "cluster|myshardid" | "cluster|nodes" | "cluster|shards"
        | "cluster|slots" | "object|help" | "pubsub|help" | "xgroup|help" | "xinfo|help" | "ns.help" => {
            kind(Kind::Harmless)
        }

        // The module's own.
        "ns.as" => kind(Kind::As),
        "ns.shadow" => kind(Kind::Shadow),
        "ns.whoami" => answer(Answer::WhoAmI),
        "ns.usage" => answer(Answer::Usage),
        "ns.tenant" | "ns.loadtest" | "ns.jobs" | "ns.top" => kind(Kind::Admin),
        _ => usual,
    }
}

fn derived(spec: &Spec) -> Rule {
    let from_module = spec.flags.contains(Flags::MODULE);
    let specs = &spec.key_specs;
    let all_keys_known = !specs.is_empty()
        && specs.iter().all(|key| key.find != Find::Unknown && !key.usage.intersects(KeyUse::NOT_KEY | KeyUse::INCOMPLETE))
        // A module that finds its keys by a callback declares only the first.
        && !(from_module && spec.flags.contains(Flags::MOVABLEKEYS));
    let keeps_ttl = !from_module
        && COLLECTIONS.iter().any(|category| spec.in_category(category))
        && !specs.iter().any(|key| key.usage.contains(KeyUse::OW));
    Rule {
        // A blocking command's reply tends to name a key.
        kind: if all_keys_known && !spec.flags.contains(Flags::BLOCKING) {
            Kind::Data
        } else {
            Kind::Refused
        },
        expiry: if keeps_ttl { Expiry::Kept } else { Expiry::Unknown },
        growth: if from_module { Growth::Opaque } else { Growth::Arguments },
        footprint: footprint(spec),
        ..Rule::default()
    }
}

fn footprint(spec: &Spec) -> Footprint {
    let collection = |base, packs| Footprint { base, has_elements: true, packs };
    match spec.categories.iter().find_map(|category| COLLECTIONS.into_iter().find(|known| known == category))
    {
        None | Some("bitmap") => Footprint::STRING,
        // It turns dense at one stroke.
        Some("hyperloglog") => Footprint { base: 15_000, ..Footprint::STRING },
        Some("hash" | "sortedset" | "geo") => collection(16, true),
        Some("list") => collection(96, true),
        // Redis 7.0 packs no set of strings.
        Some("set") => collection(128, false),
        Some(_) => collection(5000, false),
    }
}
