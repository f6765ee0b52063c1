//! No file makes the registry's reader panic, and what it accepts it can write and read again.
#![no_main]

use redis_ns::parse_registry;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // With right checksums too, or no changed record would reach the JSON reader.
    let resealed = input.split_inclusive(|&byte| byte == b'\n').enumerate().flat_map(|(number, line)| {
        match line.get(9..).filter(|_| number > 0) {
            Some(json) => [format!("{:08x} ", crc32fast::hash(json.trim_ascii())).as_bytes(), json].concat(),
            None => line.to_vec(),
        }
    });
    for file in [input, &resealed.collect::<Vec<u8>>()] {
        if let Ok(contents) = parse_registry(file) {
            assert!(
                parse_registry(&contents.to_bytes()).is_ok_and(|again| again.records == contents.records)
            );
        }
    }
});
