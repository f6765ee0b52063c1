//! One command, as the running server describes it.

use std::ffi::CString;

use super::rule::{Expiry, Kind, Rule};
use crate::error::{Error, error};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Flags: u8 {
        const WRITE = 1;
        const DENYOOM = 1 << 1;
        const NOSCRIPT = 1 << 2;
        const ALLOW_BUSY = 1 << 3;
        const BLOCKING = 1 << 4;
        const MODULE = 1 << 5;
        const MOVABLEKEYS = 1 << 6;
        const READONLY = 1 << 7;
    }

    /// What a command does with an argument. The first ten are named as in `COMMAND`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct KeyUse: u16 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const INSERT = 1 << 5;
        const DELETE = 1 << 6;
        const UPDATE = 1 << 7;
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        /// A pattern of `SORT`, from which the server builds names.
        const PATTERN = 1 << 10;
        /// Part of a command that the server will reject. Prefixed in case it does not.
        const MALFORMED = 1 << 11;
        const WRITTEN = Self::RW.bits() | Self::OW.bits() | Self::RM.bits();
    }
}

/// The set of flags with these names, in any letter case. Other names are passed over.
fn named<F: bitflags::Flags>(names: &[String]) -> F {
    names.iter().filter_map(|name| F::from_name(&name.to_ascii_uppercase())).fold(F::empty(), F::union)
}

impl KeyUse {
    pub fn named(names: &[String]) -> Self {
        named(names)
    }

    pub fn is_key(self) -> bool {
        !self.intersects(Self::NOT_KEY | Self::PATTERN | Self::MALFORMED)
    }

    pub fn is_written(self) -> bool {
        self.intersects(Self::WRITTEN)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Find {
    /// From `index` to `last`, which is relative to `index` or, if negative, to the end.
    Range { index: usize, last: isize, step: usize },
    /// The number of keys is at `index + count_at`, and the first is at `index + first`.
    Counted { index: usize, count_at: usize, first: usize, step: usize },
    /// By keyword, or in a way that the server cannot describe.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub find: Find,
    pub usage: KeyUse,
}

#[derive(Debug, Default)]
pub struct Spec {
    /// In lower case; `xgroup|create` for a subcommand.
    pub name: String,
    /// What `argv[0]` holds for this command: `xgroup` for `xgroup|create`.
    pub word: CString,
    /// A small number of its own for each word in the catalogue.
    pub word_id: usize,
    pub arity: i32,
    pub flags: Flags,
    pub flag_names: Vec<String>,
    /// Without the `@`.
    pub categories: Vec<String>,
    pub tips: Vec<String>,
    pub key_specs: Vec<KeySpec>,
    pub subcommands: Vec<Spec>,
    pub rule: Rule,
    /// Set for a command that has a key as its first argument: the key's use, and the most arguments
    /// with which it has no other.
    pub first_key: Option<(KeyUse, usize)>,
    /// A built-in data command that neither waits nor acts on its connection, and whose reply names no key.
    pub is_routine: bool,
}

impl Spec {
    pub fn new(name: &str, arity: i32, flag_names: Vec<String>) -> Self {
        let name = name.to_ascii_lowercase();
        let word = CString::new(name.split('|').next().unwrap_or("")).unwrap_or_default();
        Self { name, word, arity, flags: named(&flag_names), flag_names, ..Self::default() }
    }

    #[inline]
    pub fn accepts(&self, count: usize) -> bool {
        let needed = self.arity.unsigned_abs() as usize;
        count == needed || (self.arity < 0 && count > needed)
    }

    /// The use of the first argument, if that is the one key of a command whose arity has been checked.
    #[inline(always)]
    pub fn only_key(&self, count: usize) -> Option<KeyUse> {
        self.first_key.filter(|&(_, most)| count <= most).map(|(usage, _)| usage)
    }

    /// The use of the one key of a routine command, if it has one key and enough arguments.
    #[inline(always)]
    pub fn routine_key(&self, count: usize) -> Option<KeyUse> {
        self.only_key(count).filter(|_| self.is_routine && self.accepts(count))
    }

    /// Whether the command counts against a tenant's limits. The others always run in place.
    #[inline(always)]
    pub fn uses_data(&self, count: usize) -> bool {
        let counts = match self.rule.kind {
            Kind::Data => !self.rule.binds_connection,
            Kind::Script | Kind::Publish | Kind::Answer(_) => true,
            _ => false,
        };
        counts && self.accepts(count)
    }

    /// Whether a key that it writes with this use, and that is missing, makes it one key more.
    #[inline(always)]
    pub fn adds_key(&self, usage: KeyUse) -> bool {
        if self.flags.contains(Flags::DENYOOM) {
            !usage.contains(KeyUse::DELETE)
        } else {
            usage.contains(KeyUse::INSERT | KeyUse::RW)
        }
    }

    /// Whether it takes its first key to another name or database. That adds no key, but the next write
    /// to the old name does.
    #[inline(always)]
    pub fn moves_key(&self) -> bool {
        self.rule.expiry == Expiry::Carried && !self.flags.contains(Flags::DENYOOM)
    }

    /// Whether it takes one element from its first key to its second.
    pub fn moves_element(&self) -> bool {
        matches!(self.name.as_str(), "lmove" | "rpoplpush" | "blmove" | "brpoplpush" | "smove")
    }

    /// Whether it puts data under a key with this use.
    #[inline(always)]
    pub fn stores(&self, usage: KeyUse) -> bool {
        self.flags.contains(Flags::WRITE)
            && usage.is_written()
            && !self.rule.maintains
            && (self.adds_key(usage) || usage.contains(KeyUse::OW))
    }

    #[cold]
    pub fn wrong_arity(&self) -> Error {
        error!("ERR wrong number of arguments for '{}' command", self.name)
    }

    /// Whether it may send anything to replicas. `COMMAND` does not show the flag for that.
    pub fn may_replicate(&self) -> bool {
        self.flags.contains(Flags::WRITE)
            || self.rule.kind == Kind::Publish
            || (self.rule.kind == Kind::Script && !self.flags.contains(Flags::READONLY))
            || self.key_specs.iter().any(|key| key.usage.is_written() && !self.flags.contains(Flags::MODULE))
    }

    pub fn subcommand_name(&self) -> Option<&str> {
        self.name.split_once('|').map(|(_, subcommand)| subcommand)
    }

    pub fn in_category(&self, category: &str) -> bool {
        self.categories.iter().any(|own| own == category)
    }

    /// The subcommands of a container, or else the command itself.
    pub fn leaves(&self) -> &[Self] {
        if self.subcommands.is_empty() { std::slice::from_ref(self) } else { &self.subcommands }
    }

    /// Whether the module registers `NS.<this command>`.
    pub fn has_twin(&self) -> bool {
        if !self.subcommands.is_empty() {
            return self.subcommands.iter().any(Self::has_twin);
        }
        match self.rule.kind {
            Kind::Data | Kind::Script | Kind::Publish => !self.flags.contains(Flags::MODULE),
            Kind::Answer(answer) => answer.has_twin(),
            _ => false,
        }
    }
}
