//! Lists of globs in the server's own dialect (`*`, `?`, `[a-z]`, `[^a]`, `\x`), over bytes.
//!
//! Glob libraries give braces and slashes a meaning, and both are common in keys.

#[derive(Default)]
pub struct Globs(Vec<Vec<u8>>);

impl Globs {
    pub fn parse(list: &[u8]) -> Self {
        Self(
            list.split(u8::is_ascii_whitespace).filter(|glob| !glob.is_empty()).map(<[u8]>::to_vec).collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        self.0.iter().any(|glob| matches(glob, text))
    }
}

/// Goes back only to the last star, so no glob takes exponential time.
pub fn matches(mut glob: &[u8], mut text: &[u8]) -> bool {
    let mut last_star: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = glob {
            if rest.is_empty() {
                return true;
            }
            glob = rest;
            last_star = Some((rest, text));
            continue;
        }
        let Some((&byte, after)) = text.split_first() else { return glob.is_empty() };
        (glob, text) = match (take_one(glob, byte), last_star) {
            (Some(rest), _) => (rest, after),
            (None, Some((rest, [_, later @ ..]))) => *last_star.insert((rest, later)),
            (None, _) => return false,
        };
    }
}

/// The rest of the glob, if its first element matches `byte`.
fn take_one(glob: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match glob {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (member, rest) = take_class(class, byte);
            (!member, rest)
        }
        [b'[', class @ ..] => take_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

fn take_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut member = false;
    loop {
        let (low, high, rest) = match class {
            [] => return (member, class),
            [b']', rest @ ..] => return (member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        member |= (*low..=*high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_the_server_s_do() {
        for (glob, text, expected) in [
            ("t_*", "t_1", true),
            ("t_*", "t", false),
            ("*:{1}/*", "stock:{1}/a/b", true),
            ("a?c", "abc", true),
            ("a?c", "ac", false),
            ("*a*b", "xaxaxb", true),
            ("*a*b", "xaxbx", false),
            ("[a-c]x", "bx", true),
            ("[^a-c]x", "bx", false),
            ("[\\]]", "]", true),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
        ] {
            assert_eq!(matches(glob.as_bytes(), text.as_bytes()), expected, "{glob} {text}");
        }
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!matches(&[b"a*".repeat(100), b"b".to_vec()].concat(), &[b'a'; 5000]));
    }

    #[test]
    fn spare_white_space_is_ignored() {
        assert!(Globs::parse(b"  a*\tb \r\n").matches(b"b"));
        assert!(Globs::parse(b" \r\n").is_empty());
    }
}
