//! From a user's name to its prefix, and back. This is a storage format.

use serde::{Deserialize, Serialize};

use super::slot::make_slot_safe;
use super::{Prefix, Role};
use crate::error::{Error, Result, error, quoted};

/// Where the module announces the shadow watermark. No tenant's prefix may cover it.
pub const ALERT_CHANNEL: &[u8] = b"__ns__:alerts";

/// Encoded in names, with space and control bytes, so that no prefix begins another and none
/// means anything in a glob, a hash tag or a line of INFO.
const ENCODED: &[u8] = b":%*?[]\\{},=";

/// Would change the meaning of a glob or an ACL rule that holds the prefix.
const NOT_IN_SETTINGS: &[u8] = b"%*?[]\\\"'()";

/// Under the shadow prefix, starts the keys of named runs and the module's own.
pub const RESERVED: &[u8] = b"%ns:";

#[derive(Clone, Copy)]
pub enum Aside {
    /// Remembers that a test had a key, so that production does not show through again.
    Marker,
    /// A copy of a large production key that is not whole yet.
    Draft,
}

/// The settings that decide where data lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayoutSettings {
    pub prefix_format: String,
    pub slot_safe: bool,
    pub shadow_prefix: String,
}

impl std::fmt::Display for LayoutSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "ns.prefix-format {}, ns.slot-safe-prefix {}, ns.shadow-prefix {}",
            quoted(self.prefix_format.as_bytes()),
            if self.slot_safe { "yes" } else { "no" },
            quoted(self.shadow_prefix.as_bytes()),
        )
    }
}

pub struct Layout {
    settings: LayoutSettings,
    /// The format on each side of the name; `after` starts with the colon.
    before: Vec<u8>,
    after: Vec<u8>,
    shadow: Prefix,
    asides: [Prefix; 2],
}

impl Layout {
    pub fn new(settings: LayoutSettings) -> Result<Self> {
        let Some((before, after)) = settings.prefix_format.split_once("%s:") else {
            return Err(Error::fixed("ERR ns.prefix-format must hold %s: once, as in baas:%s:"));
        };
        check_literal("ns.prefix-format, beside one %s:,", &[before, after].concat(), settings.slot_safe)?;
        check_literal("ns.shadow-prefix", &settings.shadow_prefix, settings.slot_safe)?;
        if before.starts_with(&settings.shadow_prefix) {
            return Err(Error::fixed(
                "ERR ns.shadow-prefix must not be empty, nor the start of ns.prefix-format",
            ));
        }
        let shadow = finish(settings.shadow_prefix.clone().into(), settings.slot_safe);
        let aside = |word: &[u8]| shadow.around(&finish([RESERVED, word].concat(), settings.slot_safe));
        Ok(Self {
            asides: [aside(b"%gone:"), aside(b"%draft:")],
            before: before.into(),
            after: format!(":{after}").into(),
            shadow,
            settings,
        })
    }

    pub fn settings(&self) -> &LayoutSettings {
        &self.settings
    }

    pub fn shadow(&self) -> &Prefix {
        &self.shadow
    }

    /// What the keys of all named runs start with. No tenant's name is encoded so.
    pub fn runs(&self) -> Prefix {
        Prefix(self.shadow.pattern(RESERVED).into())
    }

    /// Takes the prefix of the tenant that the run is for. No encoded name starts as `%all` does.
    pub fn run(&self, name: &str, tenant: Option<&Prefix>) -> Prefix {
        let own = [RESERVED, tenant.map_or(b"%all:", Prefix::bytes), name.as_bytes(), b":"].concat();
        self.shadow.around(&finish(own, self.settings.slot_safe))
    }

    /// The name of what the module keeps beside a key of test data, in that key's slot.
    pub fn aside(&self, kind: Aside, key: &[u8]) -> Vec<u8> {
        [self.asides[kind as usize].bytes(), &key[self.shadow.bytes().len()..]].concat()
    }

    pub fn tenant(&self, name: &[u8]) -> Result<Prefix> {
        let mut prefix = self.before.clone();
        for &byte in name {
            if byte == b' ' || byte.is_ascii_control() || ENCODED.contains(&byte) {
                prefix.extend(format!("%{byte:02X}").bytes());
            } else {
                prefix.push(byte);
            }
        }
        prefix.extend(&self.after);
        let shadow = self.settings.shadow_prefix.as_bytes();
        let overlaps =
            prefix.starts_with(shadow) || shadow.starts_with(&prefix) || ALERT_CHANNEL.starts_with(&prefix);
        if overlaps || Role::of(name) != Role::Plain {
            return Err(error!(
                "NOPERM the name {} is reserved and has no namespace; use another user",
                quoted(name)
            ));
        }
        Ok(finish(prefix, self.settings.slot_safe))
    }

    /// The encoded name that the key's prefix would hold if it has one. The rest is not checked.
    #[inline]
    pub fn name_in<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        // An empty vector points at no memory, where a vectorised `memcmp` stalls for 100 ns.
        let rest = if self.before.is_empty() { key } else { key.strip_prefix(&*self.before)? };
        Some(&rest[..memchr::memchr(b':', rest)?])
    }

    /// The name of the user whose namespace would hold this key.
    pub fn owner_of(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut pieces = self.name_in(key)?.split(|&byte| byte == b'%');
        let mut name = pieces.next()?.to_vec();
        for piece in pieces {
            let (code, rest) = piece.split_at_checked(2)?;
            name.extend(hex::decode(code).ok()?);
            name.extend(rest);
        }
        self.tenant(&name).ok()?.strip(key).map(|_| name)
    }
}

fn finish(mut prefix: Vec<u8>, slot_safe: bool) -> Prefix {
    if slot_safe {
        make_slot_safe(&mut prefix);
    }
    Prefix(prefix.into())
}

fn check_literal(setting: &str, text: &str, slot_safe: bool) -> Result<()> {
    if let Some(byte) = text.bytes().find(|byte| !byte.is_ascii_graphic() || NOT_IN_SETTINGS.contains(byte)) {
        return Err(error!("ERR {setting} must not hold {}", quoted(&[byte])));
    }
    if slot_safe && text.contains(['{', '}']) {
        return Err(error!(
            "ERR {setting} must not hold braces in a slot-safe layout: they would move keys to other slots"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(format: &str, slot_safe: bool, shadow: &str) -> Result<Layout> {
        Layout::new(LayoutSettings { prefix_format: format.into(), slot_safe, shadow_prefix: shadow.into() })
    }

    fn prefix(layout: &Layout, name: &[u8]) -> Vec<u8> {
        layout.tenant(name).unwrap().bytes().to_vec()
    }

    #[test]
    fn the_plain_layout_is_pinned() {
        let plain = layout("%s:", false, "shadow:").unwrap();
        assert_eq!(prefix(&plain, b"acme"), b"acme:");
        assert_eq!(prefix(&plain, b"a:b"), b"a%3Ab:");
        assert_eq!(
            prefix(&plain, b"%*?[]\\{},= \x00\x1f\x7f\xc3\xa9"),
            b"%25%2A%3F%5B%5D%5C%7B%7D%2C%3D%20%00%1F%7F\xc3\xa9:"
        );
        assert_eq!(plain.shadow().bytes(), b"shadow:");
        assert_eq!(prefix(&layout("baas:%s:v1:", false, "shadow:").unwrap(), b"acme"), b"baas:acme:v1:");
    }

    #[test]
    fn the_slot_safe_layout_is_pinned() {
        let safe = layout("%s:", true, "shadow:").unwrap();
        assert_eq!(prefix(&safe, b"acme"), b"acme:06ky:");
        assert_eq!(prefix(&safe, b"t_1"), b"t_1:0aor:");
        assert_eq!(safe.shadow().around(&safe.tenant(b"acme").unwrap()).bytes(), b"shadow:01tn:acme:06ky:");
    }

    #[test]
    fn names_that_overlap_the_shadow_are_refused() {
        let under = layout("%s:", false, "lt_").unwrap();
        let around = layout("%s:", false, "acme:test:").unwrap();
        assert!(under.tenant(b"lt_1").is_err());
        assert!(around.tenant(b"acme").is_err());
        for name in ["shadow", "shadow.acme", "__ns__"] {
            assert!(under.tenant(name.as_bytes()).is_err(), "{name}");
        }
        assert!(under.tenant(b"shadowy").is_ok());
    }

    #[test]
    fn settings_that_would_misplace_keys_are_refused() {
        for format in ["", "%s", "%s:%s:", "*%s:", "a b%s:", "shadow:%s:"] {
            assert!(layout(format, false, "shadow:").is_err(), "{format}");
        }
        assert!(layout("%s:", false, "").is_err());
        assert!(layout("{%s:}", true, "shadow:").is_err());
        assert!(layout("%s:", true, "{s}:").is_err());
        assert!(layout("{%s:}", false, "shadow:").is_ok());
    }

    #[test]
    fn a_key_has_one_owner_whatever_the_names() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || -> Vec<u8> {
            (0..random.usize(..5)).map(|_| *random.choice(b"a:%3A*\xff").unwrap()).collect()
        };
        for slot_safe in [false, true] {
            let layout = layout("p:%s:", slot_safe, "shadow:").unwrap();
            for _ in 0..3000 {
                let (name, other, key) = (word(), word(), word());
                let mut buffer = Vec::new();
                let stored = layout.tenant(&name).unwrap().join(&key, &mut buffer);
                assert_eq!(layout.owner_of(stored.bytes()), Some(name.clone()));
                assert_eq!(layout.tenant(&other).unwrap().strip(stored.bytes()).is_some(), name == other);
            }
        }
    }
}
