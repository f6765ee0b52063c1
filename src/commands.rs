//! What the module's own commands have in common: a table entry each, and a reader of arguments.

use crate::error::{Error, Result, error, quoted};
use crate::host::{Arg, Ctx, Str};

/// A subcommand of `NS.TENANT` or `NS.LOADTEST`.
pub struct Subcommand {
    pub name: &'static str,
    /// Its arguments, as `HELP` shows them. Arity and `COMMAND DOCS` are derived from this.
    pub usage: &'static str,
    pub summary: &'static str,
    pub run: fn(Ctx, Reader) -> Result<()>,
}

/// The arguments after a subcommand's name.
pub struct Reader<'a>(pub &'a [Arg<'a>]);

impl<'a> Reader<'a> {
    pub fn optional(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().map(|arg| arg.bytes())
    }

    /// The next argument; `what` names it if it is missing.
    pub fn value(&mut self, what: &str) -> Result<&'a [u8]> {
        self.optional().ok_or_else(|| error!("ERR {what} needs a value"))
    }

    pub fn text(&mut self, what: &str) -> Result<&'a str> {
        str::from_utf8(self.value(what)?).map_err(|_| error!("ERR {what} must be UTF-8 text"))
    }

    pub fn number(&mut self, what: &str, most: u64) -> Result<u64> {
        let text = self.text(what)?;
        let number = text.trim().parse().ok().filter(|&number| number <= most);
        number.ok_or_else(|| {
            error!("ERR {what} must be a whole number from 0 to {most}, not {}", quoted(text.as_bytes()))
        })
    }

    pub fn yes_or_no(&mut self, what: &str) -> Result<bool> {
        match self.option().as_deref() {
            Some("YES") => Ok(true),
            Some("NO") => Ok(false),
            _ => Err(error!("ERR {what} must be yes or no")),
        }
    }

    /// The next argument as the name of an option, in upper case.
    pub fn option(&mut self) -> Option<String> {
        self.optional().map(|word| {
            String::from_utf8_lossy(&word.trim_ascii()[..word.trim_ascii().len().min(64)])
                .to_ascii_uppercase()
        })
    }

    /// Copies the remaining arguments, the first of which is at `index` in the command, and keeps
    /// them out of the slow log and `MONITOR`. Some servers overwrite a redacted argument at once.
    pub fn take_redacted(&mut self, ctx: Ctx, index: usize) -> Vec<Str> {
        let words: Vec<Str> = std::mem::take(&mut self.0).iter().map(|arg| Str::new(arg.bytes())).collect();
        (index..index + words.len()).for_each(|index| ctx.redact(index));
        words
    }

    pub fn finish(mut self) -> Result<()> {
        self.option().map_or(Ok(()), |option| Err(unknown_option(&option)))
    }
}

pub fn yes_or_no(yes: bool) -> &'static str {
    if yes { "yes" } else { "no" }
}

pub fn unknown_option(option: &str) -> Error {
    error!("ERR unknown option {}; NS.HELP lists the options", quoted(option.as_bytes()))
}
