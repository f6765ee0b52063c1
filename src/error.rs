//! The one error type: a reply line that starts with a code word that clients know.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Longest piece of a user's text that a message repeats.
const QUOTE_LIMIT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Cow<'static, str>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const SYNTAX: Self = Self::fixed("ERR syntax error");
    pub const NOT_AN_INTEGER: Self = Self::fixed("ERR value is not an integer or out of range");
    pub const READ_ONLY: Self = Self::fixed("READONLY You can't write against a read only replica.");

    /// An error that costs no allocation, for refusals that may come in floods.
    pub const fn fixed(line: &'static str) -> Self {
        Self(Cow::Borrowed(line))
    }

    pub fn new(line: String) -> Self {
        Self(Cow::Owned(line))
    }

    pub fn line(&self) -> &str {
        &self.0
    }

    /// The message without its code word, for logs and settings.
    pub fn reason(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(_, reason)| reason)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Builds an [`Error`] from a format string that starts with the code word.
macro_rules! error {
    ($($format:tt)*) => { $crate::error::Error::new(format!($($format)*)) };
}
pub(crate) use error;

/// A user's bytes as short, printable text in quotes, safe in a reply or a log line.
pub fn quoted(text: &[u8]) -> String {
    let shown = &text[..text.len().min(QUOTE_LIMIT)];
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("'{}{more}'", shown.escape_ascii())
}
