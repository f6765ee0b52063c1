//! Reading arguments exactly as the server does.

/// A command's name and arguments.
pub trait Args {
    fn count(&self) -> usize;
    fn at(&self, index: usize) -> &[u8];
}

impl Args for [&[u8]] {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> &[u8] {
        self[index]
    }
}

/// Whether the server takes `arg` for this keyword. It compares C strings, so `STORE\0x` is `STORE`.
#[inline]
pub fn is_word(arg: &[u8], word: &str) -> bool {
    arg.split_at_checked(word.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(word.as_bytes()) && matches!(rest, [] | [0, ..])
    })
}

/// An integer as the server accepts it: no `+`, no spaces, no leading zero.
pub fn parse_integer(arg: &[u8]) -> Option<i64> {
    match arg {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if arg.len() <= 20 => btoi::btoi(arg).ok(),
        _ => None,
    }
}
