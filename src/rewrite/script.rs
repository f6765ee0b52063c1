//! What can be told of a script from its source.

/// Lua makes fewer than three instructions of a byte of source.
const LONGEST: usize = 16 * 1024;

/// Words that repeat code, make code, or reach the globals by a computed name.
const WAYS_TO_LOOP: [&[u8]; 13] = [
    b"while",
    b"repeat",
    b"for",
    b"goto",
    b"function",
    b"load",
    b"loadstring",
    b"getfenv",
    b"setfenv",
    b"getmetatable",
    b"debug",
    b"coroutine",
    b"_G",
];

/// The server checks a script's running time every 100,000 Lua instructions, and only then starts
/// to serve other clients. A short script that cannot loop, define a function or get hold of one
/// never comes that far, however long its calls take.
///
/// Errs on the side of false: a word counts in a comment or a string too.
pub fn always_ends_quickly(source: &[u8]) -> bool {
    let is_lua =
        !source.starts_with(b"#!") || source.starts_with(b"#!lua ") || source.starts_with(b"#!lua\n");
    let mut words = source.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    // The server's own helpers, written in Lua, have names that start with two underscores.
    is_lua
        && source.len() <= LONGEST
        && !words.any(|word| WAYS_TO_LOOP.contains(&word) || word.starts_with(b"__"))
}

/// `redis.acl_check_cmd` passes no filter, so it would judge a logical key by the stored keys' patterns.
pub fn asks_the_acl(source: &[u8]) -> bool {
    memchr::memmem::find(source, b"acl_check_cmd").is_some()
}
