//! A tenant's limits, as `NS.TENANT SET` takes and shows them.

use serde::{Deserialize, Serialize};

use crate::commands::Reader;
use crate::error::{Result, error, quoted};
use crate::settings::LONGEST_TTL;

/// Far past any real limit, and small enough that sums of a few cannot overflow.
const LARGEST: u64 = 1 << 56;

/// 0 is no limit. The field names are part of the registry's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limits {
    pub maxmemory: u64,
    pub maxkeys: u64,
    pub maxrate: u64,
    pub maxclients: u64,
    pub default_ttl: u64,
    pub max_ttl: u64,
}

impl Limits {
    /// Reads the value of one setting; false if `option` names none.
    pub fn read(&mut self, option: &str, args: &mut Reader) -> Result<bool> {
        match option {
            "MAXMEMORY" => self.maxmemory = size(args.text(option)?)?,
            "MAXKEYS" => self.maxkeys = args.number(option, LARGEST)?,
            "MAXRATE" => self.maxrate = args.number(option, LARGEST)?,
            "MAXCLIENTS" => self.maxclients = args.number(option, LARGEST)?,
            "DEFAULT-TTL" | "DEFAULT_TTL" => self.default_ttl = args.number(option, LONGEST_TTL)?,
            "MAX-TTL" | "MAX_TTL" => self.max_ttl = args.number(option, LONGEST_TTL)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn fields(&self) -> [(&'static str, u64); 6] {
        [
            ("maxmemory", self.maxmemory),
            ("maxkeys", self.maxkeys),
            ("maxrate", self.maxrate),
            ("maxclients", self.maxclients),
            ("default_ttl", self.default_ttl),
            ("max_ttl", self.max_ttl),
        ]
    }

    pub fn in_range(&self) -> bool {
        self.fields().iter().all(|&(_, value)| value <= LARGEST)
            && self.default_ttl.max(self.max_ttl) <= LONGEST_TTL
    }

    /// Whether writes have to be looked at.
    #[inline]
    pub fn bind_writes(&self) -> bool {
        self.maxmemory | self.maxkeys | self.default_ttl | self.max_ttl != 0
    }
}

/// As in `redis.conf`: `1k` is 1000 bytes and `1kb` is 1024.
fn size(text: &str) -> Result<u64> {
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
    use super::size;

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
