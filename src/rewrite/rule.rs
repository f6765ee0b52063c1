//! What the module must know about a command beyond its key specifications.

use super::spec::KeySpec;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rule {
    pub kind: Kind,
    pub keys: KeyRule,
    pub reply: Shape,
    pub wait: Option<Wait>,
    pub expiry: Expiry,
    pub growth: Growth,
    pub footprint: Footprint,
    pub effect: Option<Effect>,
    /// Its keys are sure to be gone afterwards.
    pub removes: bool,
    /// It may take memory, but brings no data: it sets TTLs, or moves keys between servers.
    pub maintains: bool,
    /// It acts on the connection, so no relay can run it in the client's place.
    pub binds_connection: bool,
    /// It uses no data, and yet takes enough time to be held to `MAXCPU`.
    pub is_costly: bool,
}

/// What becomes of the command in a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Refused,
    /// Touches nothing outside the connection, and runs as it is.
    Harmless,
    Data,
    Script,
    Publish,
    Subscribe,
    Unsubscribe,
    /// The module replies in the server's place.
    Answer(Answer),
    /// `NS.AS`.
    As,
    /// `NS.SHADOW`.
    Shadow,
    /// `NS.TENANT` and its kin.
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Keys,
    Scan,
    DbSize,
    RandomKey,
    FlushDb,
    FlushAll,
    Channels,
    Subscribers,
    Patterns,
    Info,
    ClientList,
    ClientKill,
    ClientUnblock,
    SlowLog,
    SlowLogReset,
    ConfigGet,
    ConfigSet,
    Tracking,
    Caching,
    TrackingInfo,
    WhoAmI,
    Usage,
}

impl Answer {
    pub fn has_twin(self) -> bool {
        !self.is_own()
            && !matches!(
                self,
                Self::Info
                    | Self::ClientList
                    | Self::ClientKill
                    | Self::ClientUnblock
                    | Self::SlowLog
                    | Self::SlowLogReset
                    | Self::ConfigGet
                    | Self::ConfigSet
                    | Self::Tracking
                    | Self::Caching
                    | Self::TrackingInfo
            )
    }

    /// Whether the command exists only as `NS.<name>`.
    pub fn is_own(self) -> bool {
        matches!(self, Self::WhoAmI | Self::Usage)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub enum KeyRule {
    /// The server's specifications are right.
    #[default]
    Declared,
    /// They miss keys, and these are right.
    Instead(&'static [KeySpec]),
    Sort,
    /// `GEORADIUS` and `GEORADIUSBYMEMBER`, whose options start at this position.
    GeoRadius(usize),
    /// `XREAD` and `XREADGROUP`.
    Streams,
}

/// Where a reply names keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Nowhere,
    /// First in an array.
    Popped,
    /// First in each pair, or as the keys of a map; and in errors.
    Streams,
    InErrors,
}

/// Where a blocking command has its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    FirstArgument,
    LastArgument,
    BlockOption,
}

/// What a command does to the TTL of its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    /// It may drop, bring or change one, so the result has to be looked at.
    #[default]
    Unknown,
    Kept,
    /// `SET`.
    InOptions,
    /// `SETEX` and `PSETEX`, with the milliseconds in their unit.
    BeforeValue(i64),
    /// `EXPIRE` and its kin, likewise.
    Expire {
        unit: i64,
        absolute: bool,
    },
    Persist,
    /// `RENAME` and its kin, whose key takes its TTL along.
    Carried,
    /// `INCREX`, whose option `ENX` sets a TTL only where there is none.
    UnlessSet,
    /// `TTL` and its kin.
    Asks,
}

/// How much memory a write may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Growth {
    /// About as much as its arguments.
    #[default]
    Arguments,
    /// The same, and the old string goes.
    Replacement,
    SetBit,
    SetRange,
    BitField,
    /// As much as the keys that it reads.
    From(Sources),
    /// No telling before it has run.
    Opaque,
}

/// How the server stores the type that a command writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// A bound on the bytes of a value that is nearly empty.
    pub base: u16,
    pub has_elements: bool,
    /// A small one is a packed list.
    pub packs: bool,
}

impl Footprint {
    /// Whether a key of its type starts small, and does not take whole blocks.
    #[inline]
    pub fn is_small(self) -> bool {
        self.base < 1024
    }

    pub const STRING: Self = Self { base: 0, has_elements: false, packs: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sources {
    All,
    First,
    Smallest,
    Largest,
}

/// Commands that the filter must notice, whoever sends them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Auth,
    Hello,
    Reset,
    Multi,
    Exec,
    Discard,
    Select,
    ConfigSet,
    SetUser,
    LoadFunctions,
    Echo,
    ScriptLoad,
    /// It saves the data, ends the server, or hands the data to another.
    Snapshot,
    GetKeys,
    /// `MOVE` and `COPY`, which may write to another database than the client's.
    CrossDatabase,
}
