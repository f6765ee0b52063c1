//! No bytes from another node make the reader of channel messages panic, and what it accepts it writes again.
#![no_main]

use redis_ns::Envelope;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(envelope) = Envelope::open(input) {
        assert_eq!(Envelope::open(&envelope.seal()), Some(envelope));
    }
});
