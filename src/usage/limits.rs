//! A tenant's limits, as `NS.TENANT SET` takes and shows them.

use serde::{Deserialize, Serialize};

use crate::commands::{Reader, yes_or_no};
use crate::error::{Result, error, quoted};
use crate::settings::LONGEST_TTL;

/// Far past any real limit, and small enough that sums of a few cannot overflow.
const LARGEST: u64 = 1 << 56;

/// Which of its keys a tenant gives up at its quota. The names are part of the registry's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// Whatever `maxmemory-policy` is.
    #[default]
    Server,
    #[serde(rename = "noeviction")]
    NoEviction,
    AllkeysLru,
    AllkeysLfu,
    AllkeysLrm,
    AllkeysRandom,
    VolatileLru,
    VolatileLfu,
    VolatileLrm,
    VolatileRandom,
    VolatileTtl,
}

impl Policy {
    const NAMES: [(Self, &str); 11] = [
        (Self::Server, "server"),
        (Self::NoEviction, "noeviction"),
        (Self::AllkeysLru, "allkeys-lru"),
        (Self::AllkeysLfu, "allkeys-lfu"),
        (Self::AllkeysLrm, "allkeys-lrm"),
        (Self::AllkeysRandom, "allkeys-random"),
        (Self::VolatileLru, "volatile-lru"),
        (Self::VolatileLfu, "volatile-lfu"),
        (Self::VolatileLrm, "volatile-lrm"),
        (Self::VolatileRandom, "volatile-random"),
        (Self::VolatileTtl, "volatile-ttl"),
    ];

    /// As `maxmemory-policy` spells it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let found =
            Self::NAMES.iter().find(|(_, name)| text.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
        found.map(|&(policy, _)| policy).ok_or_else(|| {
            error!(
                "ERR POLICY must be one of {}, not {}",
                Self::NAMES.map(|(_, name)| name).join(", "),
                quoted(text)
            )
        })
    }
}

/// 0 is no limit. The field names are part of the registry's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limits {
    pub maxmemory: u64,
    pub maxkeys: u64,
    pub maxrate: u64,
    pub maxclients: u64,
    pub default_ttl: u64,
    pub max_ttl: u64,
    /// Percent of the main thread.
    #[serde(default)]
    pub maxcpu: u64,
    #[serde(default)]
    pub policy: Policy,
    /// Ordinary users may store data under the tenant's prefix with plain commands.
    #[serde(default)]
    pub shared: bool,
    #[serde(default)]
    pub no_scripts: bool,
}

impl Limits {
    /// Reads the value of one setting; false if `option` names none.
    pub fn read(&mut self, option: &str, args: &mut Reader) -> Result<bool> {
        match option {
            "MAXMEMORY" => self.maxmemory = read_size(args.text(option)?)?,
            "MAXKEYS" => self.maxkeys = args.number(option, LARGEST)?,
            "MAXRATE" => self.maxrate = args.number(option, LARGEST)?,
            "MAXCLIENTS" => self.maxclients = args.number(option, LARGEST)?,
            "DEFAULT-TTL" | "DEFAULT_TTL" => self.default_ttl = args.number(option, LONGEST_TTL)?,
            "MAX-TTL" | "MAX_TTL" => self.max_ttl = args.number(option, LONGEST_TTL)?,
            "MAXCPU" => self.maxcpu = percent(args.text(option)?)?,
            "POLICY" => self.policy = Policy::parse(args.value(option)?)?,
            "SHARED" => self.shared = args.yes_or_no(option)?,
            "SCRIPTS" => self.no_scripts = !args.yes_or_no(option)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn fields(&self) -> [(&'static str, u64); 7] {
        [
            ("maxmemory", self.maxmemory),
            ("maxkeys", self.maxkeys),
            ("maxrate", self.maxrate),
            ("maxclients", self.maxclients),
            ("default_ttl", self.default_ttl),
            ("max_ttl", self.max_ttl),
            ("maxcpu", self.maxcpu),
        ]
    }

    /// The settings that are words, not numbers.
    pub fn choices(&self) -> [(&'static str, &'static str); 3] {
        [
            ("policy", self.policy.name()),
            ("shared", yes_or_no(self.shared)),
            ("scripts", yes_or_no(!self.no_scripts)),
        ]
    }

    /// How a tenant from registry format 1 behaved: anyone wrote under its prefix, and its quota deleted nothing.
    pub fn as_in_format_1(self) -> Self {
        let has_quota = self.maxmemory > 0 || self.maxkeys > 0;
        Self { shared: true, policy: if has_quota { Policy::NoEviction } else { Policy::Server }, ..self }
    }

    pub fn in_range(&self) -> bool {
        self.fields().iter().all(|&(_, value)| value <= LARGEST)
            && self.default_ttl.max(self.max_ttl) <= LONGEST_TTL
            && self.maxcpu <= 100
    }

    /// Whether writes have to be looked at.
    #[inline]
    pub fn bind_writes(&self) -> bool {
        self.maxmemory | self.maxkeys | self.default_ttl | self.max_ttl != 0
    }
}

fn percent(text: &str) -> Result<u64> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|&number| number <= 100);
    number.ok_or_else(|| {
        error!("ERR MAXCPU must be a whole percentage from 0 to 100, not {}", quoted(text.as_bytes()))
    })
}

/// As in `redis.conf`: `1k` is 1000 bytes and `1kb` is 1024.
pub fn read_size(text: &str) -> Result<u64> {
    let text = text.trim();
    let units = if text.ends_with(['b', 'B']) {
        parse_size::Config::new().with_binary()
    } else {
        parse_size::Config::new()
    };
    // A size that rounds to nothing must not lift the limit.
    let plausible =
        |&bytes: &u64| bytes <= LARGEST && (bytes > 0 || !text.contains(|digit| matches!(digit, '1'..='9')));
    let bytes = units.parse_size(text).ok().filter(plausible);
    bytes.ok_or_else(|| error!("ERR MAXMEMORY must be a size such as 100mb, not {}", quoted(text.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::{Policy, read_size as size};

    #[test]
    fn a_policy_is_typed_shown_and_stored_under_one_name() {
        for (policy, name) in Policy::NAMES {
            assert_eq!((policy.name(), Policy::parse(name.to_uppercase().as_bytes())), (name, Ok(policy)));
            assert_eq!(serde_json::to_value(policy).unwrap(), name);
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("0", 0),
            ("100mb", 100 << 20),
            (" 100 MB\r", 100 << 20),
            ("1k", 1000),
            ("1.5gb", 3 << 29),
            ("2MiB", 2 << 20),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "mb", "1,5gb", "0.1", "99999999tb"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
