//! No command makes the rewrite panic, prefix an argument twice, or change one in another way.
#![no_main]

use std::sync::LazyLock;

use redis_ns::fixture;

static CATALOGUE: LazyLock<fixture::Catalogue> = LazyLock::new(fixture::catalogue);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, rest)) = input.split_first() else { return };
    // Most inputs start with the name of a command, which the fuzzer would be slow to find.
    let name = CATALOGUE.commands().get(usize::from(pick) % 64).map(|spec| spec.name.as_bytes());
    let args: Vec<&[u8]> = name.into_iter().chain(rest.split(|&byte| byte == b' ')).collect();
    fixture::check_rewrite(&CATALOGUE, &args);
});
