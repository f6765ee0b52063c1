//! What `COMMAND INFO` and `COMMAND DOCS` say about a command of ours.

use std::ffi::{CString, c_char, c_int};
use std::{mem, ptr};

use redis_module::raw;

use super::entry::OK;
use super::server::c_line;

#[derive(Default)]
pub struct Metadata {
    /// Space-separated, in the module API's words, as are `categories` and `tips`.
    pub flags: String,
    pub categories: String,
    pub tips: String,
    pub arity: i32,
    pub summary: String,
    pub keys: Vec<KeyRange>,
    /// `keys` are only the usual case, so that clients ask `COMMAND GETKEYS`.
    pub keys_move: bool,
    pub arguments: Vec<ArgumentDoc>,
}

/// One key specification that begins at a fixed position.
#[derive(Default)]
pub struct KeyRange {
    pub index: i32,
    /// With `Some((count_at, first))`, both relative to `index`, an argument holds the number of
    /// keys. Otherwise they run to `last`.
    pub counted: Option<(i32, i32)>,
    pub last: i32,
    pub step: i32,
    pub read: bool,
    pub written: bool,
    pub not_key: bool,
    pub only_routes: bool,
}

impl KeyRange {
    /// All arguments from this position on, where the filter puts the keys for a cluster to route by.
    pub fn for_routing(index: usize) -> Self {
        Self { index: index as i32, last: -1, step: 1, only_routes: true, ..Self::default() }
    }
}

#[derive(Default)]
pub struct ArgumentDoc {
    pub name: String,
    /// A type as `COMMAND DOCS` names it.
    pub kind: String,
    pub token: Option<String>,
    pub flags: Vec<String>,
    pub parts: Vec<ArgumentDoc>,
}

fn key_flags(read: bool, written: bool) -> c_int {
    let access = if read { raw::REDISMODULE_CMD_KEY_ACCESS } else { 0 };
    let change = if written {
        raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE
    } else {
        raw::REDISMODULE_CMD_KEY_RO
    };
    (access | change) as c_int
}

/// Keeps alive what the C structures point to.
#[derive(Default)]
struct Arena {
    texts: Vec<CString>,
    lists: Vec<Vec<raw::RedisModuleCommandArg>>,
}

impl Arena {
    fn text(&mut self, text: &str) -> *const c_char {
        if text.is_empty() {
            return ptr::null();
        }
        self.texts.push(c_line(text.as_bytes()));
        self.texts[self.texts.len() - 1].as_ptr()
    }

    fn arguments(&mut self, docs: &[ArgumentDoc]) -> *mut raw::RedisModuleCommandArg {
        if docs.is_empty() {
            return ptr::null_mut();
        }
        // SAFETY: zeroes are valid for this C structure, and end a list of them.
        let blank: raw::RedisModuleCommandArg = unsafe { mem::zeroed() };
        let mut list: Vec<_> = docs
            .iter()
            .map(|doc| raw::RedisModuleCommandArg {
                name: self.text(&doc.name),
                type_: argument_type(&doc.kind),
                key_spec_index: -1,
                token: self.text(doc.token.as_deref().unwrap_or("")),
                flags: doc.flags.iter().map(|flag| argument_flag(flag)).sum(),
                subargs: self.arguments(&doc.parts),
                ..blank
            })
            .collect();
        list.push(blank);
        let first = list.as_mut_ptr();
        self.lists.push(list);
        first
    }
}

fn argument_type(kind: &str) -> raw::RedisModuleCommandArgType {
    match kind {
        "integer" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
        "double" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
        "pattern" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PATTERN,
        "unix-time" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_UNIX_TIME,
        "pure-token" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
        "oneof" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
        "block" => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
        _ => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
    }
}

fn argument_flag(flag: &str) -> c_int {
    (match flag {
        "optional" => raw::REDISMODULE_CMD_ARG_OPTIONAL,
        "multiple" => raw::REDISMODULE_CMD_ARG_MULTIPLE,
        "multiple_token" => raw::REDISMODULE_CMD_ARG_MULTIPLE_TOKEN,
        _ => 0,
    }) as c_int
}

fn key_spec(range: &KeyRange) -> raw::RedisModuleCommandKeySpec {
    // SAFETY: zeroes are valid for this C structure.
    let mut spec: raw::RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
    spec.flags = key_flags(range.read, range.written) as u64;
    if range.not_key {
        spec.flags |= u64::from(raw::REDISMODULE_CMD_KEY_NOT_KEY);
    }
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = range.index;
    if let Some((count_at, first)) = range.counted {
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
        spec.fk.keynum.keynumidx = count_at;
        spec.fk.keynum.firstkey = first;
        spec.fk.keynum.keystep = range.step;
    } else {
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        spec.fk.range.lastkey = range.last;
        spec.fk.range.keystep = range.step;
    }
    spec
}

impl Metadata {
    /// # Safety
    /// `command` must be a command that this module has just created.
    pub(super) unsafe fn apply(&self, command: *mut raw::RedisModuleCommand) -> bool {
        let mut arena = Arena::default();
        let mut key_specs: Vec<_> = self.keys.iter().map(key_spec).collect();
        let version = raw::RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
        };
        // SAFETY: zeroes are valid for both C structures, and end the list of specifications.
        // All pointers outlive the calls, and the server copies what they point to.
        unsafe {
            key_specs.extend(self.keys_move.then(|| {
                let mut spec = key_spec(&KeyRange { step: 1, ..KeyRange::default() });
                if let [KeyRange { only_routes: true, index, .. }] = self.keys[..] {
                    // Some servers route by no specification if one is unknown. This keyword is no stored key.
                    spec.begin_search_type =
                        raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
                    (spec.bs.keyword.keyword, spec.bs.keyword.startfrom) = (c"% none".as_ptr(), index);
                } else {
                    spec.begin_search_type =
                        raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_UNKNOWN;
                    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_UNKNOWN;
                    spec.flags = key_flags(true, false) as u64;
                }
                spec
            }));
            key_specs.push(mem::zeroed());
            let info = raw::RedisModuleCommandInfo {
                version: &version,
                summary: arena.text(&self.summary),
                tips: arena.text(&self.tips),
                arity: self.arity,
                key_specs: if self.keys.is_empty() { ptr::null_mut() } else { key_specs.as_mut_ptr() },
                args: arena.arguments(&self.arguments),
                ..mem::zeroed()
            };
            api!(RedisModule_SetCommandInfo)(command, &info) == OK && {
                raw::RedisModule_SetCommandACLCategories
            }
            .is_none_or(|set| set(command, arena.text(&self.categories)) == OK)
        }
    }
}
