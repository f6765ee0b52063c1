//! The arguments of `CLIENT TRACKING`, with the server's own errors.

use crate::error::{Error, Result, error};
use crate::rewrite::{is_word, parse_integer};

/// For one connection.
const MOST_PREFIXES: usize = 1000;
const LONGEST_PREFIX: usize = 4096;

#[derive(Clone, Default)]
pub struct Options {
    pub redirect: Option<u64>,
    pub broadcast: bool,
    pub opt_in: bool,
    pub opt_out: bool,
    pub no_loop: bool,
    /// In order.
    pub prefixes: Vec<Vec<u8>>,
}

impl Options {
    /// Takes the words after `TRACKING`, and what holds so far. `None` is `OFF`.
    pub fn parse(
        words: &[&[u8]],
        old: Option<&Self>,
        may_redirect: impl Fn(u64) -> bool,
    ) -> Result<Option<Self>> {
        let (switch, mut rest) = words.split_first().ok_or(Error::SYNTAX)?;
        let mut new = Self::default();
        while let [word, after @ ..] = rest {
            rest = after;
            let flags = [
                ("bcast", &mut new.broadcast),
                ("optin", &mut new.opt_in),
                ("optout", &mut new.opt_out),
                ("noloop", &mut new.no_loop),
            ];
            if let Some((_, flag)) = flags.into_iter().find(|(name, _)| is_word(word, name)) {
                *flag = true;
                continue;
            }
            let value = rest.split_off_first().ok_or(Error::SYNTAX)?;
            if is_word(word, "prefix") {
                new.prefixes.push(value.to_vec());
            } else if !is_word(word, "redirect") {
                return Err(Error::SYNTAX);
            } else if new.redirect.is_some() {
                return Err(Error::fixed("ERR A client can only redirect to a single other client"));
            } else {
                let target = parse_integer(value).ok_or(Error::NOT_AN_INTEGER)? as u64;
                if !may_redirect(target) {
                    return Err(Error::fixed("ERR The client ID you want redirect to does not exist"));
                }
                new.redirect = Some(target);
            }
        }
        if is_word(switch, "off") {
            return Ok(None);
        }
        if !is_word(switch, "on") {
            return Err(Error::SYNTAX);
        }
        new.check_modes(old)?;
        new.add_prefixes(old.map_or(&[], |old| &old.prefixes))?;
        Ok(Some(new))
    }

    fn check_modes(&self, old: Option<&Self>) -> Result<()> {
        let switches = |mode: &str| {
            Err(error!(
                "ERR You can't switch {mode} before disabling tracking for this client, and then re-enabling it with a different mode."
            ))
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            Err(Error::fixed("ERR PREFIX option requires BCAST mode to be enabled"))
        } else if old.is_some_and(|old| old.broadcast != self.broadcast) {
            switches("BCAST mode on/off")
        } else if self.broadcast && (self.opt_in || self.opt_out) {
            Err(Error::fixed("ERR OPTIN and OPTOUT are not compatible with BCAST"))
        } else if self.opt_in && self.opt_out {
            Err(Error::fixed("ERR You can't specify both OPTIN mode and OPTOUT mode"))
        } else if old.is_some_and(|old| (old.opt_in && self.opt_out) || (old.opt_out && self.opt_in)) {
            switches("OPTIN/OPTOUT mode")
        } else {
            Ok(())
        }
    }

    fn add_prefixes(&mut self, old: &[Vec<u8>]) -> Result<()> {
        if self.prefixes.len() + old.len() > MOST_PREFIXES
            || self.prefixes.iter().any(|own| own.len() > LONGEST_PREFIX)
        {
            return Err(error!(
                "ERR a connection can track {MOST_PREFIXES} prefixes of {LONGEST_PREFIX} bytes each; use fewer and shorter ones"
            ));
        }
        for (at, prefix) in self.prefixes.iter().enumerate() {
            for (others, which) in [(old, "an existing"), (&self.prefixes[at + 1..], "another provided")] {
                if let Some(other) =
                    others.iter().find(|other| other.starts_with(prefix) || prefix.starts_with(other))
                {
                    return Err(error!(
                        "ERR Prefix '{}' overlaps with {which} prefix '{}'. Prefixes for a single client must not overlap.",
                        String::from_utf8_lossy(&prefix[..prefix.len().min(128)]),
                        String::from_utf8_lossy(&other[..other.len().min(128)])
                    ));
                }
            }
        }
        if self.broadcast && self.prefixes.is_empty() {
            self.prefixes.push(Vec::new());
        }
        self.prefixes.extend_from_slice(old);
        self.prefixes.sort();
        self.prefixes.dedup();
        Ok(())
    }
}
