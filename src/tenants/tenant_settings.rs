//! A tenant's settings: as commands give them, and as both formats of the registry store them.

use serde::{Deserialize, Serialize};

use crate::commands::{Reader, unknown_option};
use crate::error::Result;
use crate::usage::Limits;

const FORMAT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "AnyFormat")]
pub struct Settings {
    /// The format in which they were last changed. It is compared first: a node of format 1 passes
    /// settings on without the fields that it does not know, and that copy must lose to the whole one.
    format: u8,
    pub limits: Limits,
    /// `LOGIN no`: only `RESOLVE` takes the secret.
    pub no_login: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { format: FORMAT, limits: Limits::default(), no_login: false }
    }
}

impl Settings {
    /// Whatever format they came from.
    pub fn same_as(&self, other: &Self) -> bool {
        (self.limits, self.no_login) == (other.limits, other.no_login)
    }

    /// Reads the value of the setting `option`.
    pub fn read(&mut self, option: &str, args: &mut Reader) -> Result<()> {
        self.format = FORMAT;
        if option == "LOGIN" {
            self.no_login = !args.yes_or_no(option)?;
        } else if !self.limits.read(option, args)? {
            return Err(unknown_option(option));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct AnyFormat {
    format: Option<u8>,
    limits: Limits,
    no_login: bool,
}

impl From<AnyFormat> for Settings {
    fn from(AnyFormat { format, limits, no_login }: AnyFormat) -> Self {
        let limits = if format.is_none() { limits.as_in_format_1() } else { limits };
        Self { format: format.unwrap_or(1), limits, no_login }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_went_through_a_node_of_format_1_loses_to_the_original() {
        let original = Settings::default();
        let mut passed_on = serde_json::to_value(original).unwrap();
        passed_on.as_object_mut().unwrap().remove("format");
        let passed_on: Settings = serde_json::from_value(passed_on).unwrap();
        assert!(passed_on.limits.shared && passed_on < original);
    }
}
