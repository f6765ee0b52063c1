//! Secrets, which are kept only as the SHA-256 that the server's ACL takes.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::commands::Reader;
use crate::error::{Error, Result, error};

const SECRET_START: &str = "sk_";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] [u8; 32]);

impl Hash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// As `sha256sum` or an ACL rule shows it.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (mut hash, text) = (Self::default(), text.trim_ascii());
        hex::decode_to_slice(text.strip_prefix(b"#").unwrap_or(text), &mut hash.0)
            .map_err(|_| Error::fixed("ERR HASH must be the SHA-256 of the secret, as 64 hex digits"))?;
        // What a deploy script computes when its variable is not set.
        if [Self::default(), Self::of(b""), Self::of(b"\n")].contains(&hash) {
            return Err(Error::fixed("ERR HASH is that of an empty secret"));
        }
        Ok(hash)
    }

    pub fn acl_rule(&self) -> String {
        format!("#{}", hex::encode(self.0))
    }
}

/// A secret in the clear, on its way to the one reply that shows it.
pub struct Secret(String);

impl Secret {
    pub fn generate() -> Result<Self> {
        Ok(Self(random_token::<16>(SECRET_START)?))
    }

    /// One that a customer has already.
    pub fn bring(text: &[u8]) -> Result<Self> {
        let usable = (1..=512).contains(&text.len()) && text.iter().all(u8::is_ascii_graphic);
        usable
            .then(|| Self(String::from_utf8_lossy(text).into_owned()))
            .ok_or(Error::fixed("ERR SECRET must be 1 to 512 printable ASCII characters, without spaces"))
    }

    pub fn hash(&self) -> Hash {
        Hash::of(self.0.as_bytes())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

/// A secret as a command gives it: in the clear, or by its hash alone.
pub enum Given {
    Clear(Secret),
    Hashed(Hash),
}

impl Given {
    /// Reads the value of the option `SECRET` or `HASH` into `slot`.
    pub fn read(slot: &mut Option<Self>, option: &str, args: &mut Reader) -> Result<()> {
        let value = args.value(option)?;
        let given = if option == "HASH" {
            Self::Hashed(Hash::parse(value)?)
        } else {
            Self::Clear(Secret::bring(value)?)
        };
        slot.replace(given).map_or(Ok(()), |_| Err(Error::fixed("ERR give one SECRET or HASH, not two")))
    }

    pub fn or_generated(given: Option<Self>) -> Result<Self> {
        given.map_or_else(|| Secret::generate().map(Self::Clear), Ok)
    }

    pub fn hash(&self) -> Hash {
        match self {
            Self::Clear(secret) => secret.hash(),
            Self::Hashed(hash) => *hash,
        }
    }

    pub fn reveal(&self) -> Option<&str> {
        if let Self::Clear(secret) = self { Some(secret.reveal()) } else { None }
    }
}

/// Whether a password has the form of the secrets that we issue.
pub fn is_well_formed(password: &[u8]) -> bool {
    password
        .strip_prefix(SECRET_START.as_bytes())
        .is_some_and(|digits| digits.len() == 32 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// `start`, and `N` bytes from the system's random source in hex.
pub fn random_token<const N: usize>(start: &str) -> Result<String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| error!("ERR the system's random source failed: {cause}"))?;
    Ok(format!("{start}{}", hex::encode(bytes)))
}
