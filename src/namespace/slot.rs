//! Prefixes that leave a key in its cluster slot.
//!
//! A slot is the key's CRC16, which starts from zero. After a prefix whose own CRC16 is zero, the
//! sum starts over, so the stored key hashes as the logical key does.

use crc16::{State, XMODEM};
use once_cell::sync::Lazy;

pub const SLOTS: u16 = 16384;

const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// The two bytes that, followed by a colon, have a CRC16 of zero.
static CLOSING: Lazy<u16> = Lazy::new(|| {
    (0..=u16::MAX)
        .find(|pair| {
            let [high, low] = pair.to_be_bytes();
            State::<XMODEM>::calculate(&[high, low, b':']) == 0
        })
        .expect("a CRC16 maps two bytes onto every state")
});

/// Appends the first four characters, in lexicographic order, that with a colon zero the CRC16.
///
/// The CRC is linear, so the first two characters leave one choice for the other two.
pub fn make_slot_safe(prefix: &mut Vec<u8>) {
    let openings = ALPHABET.iter().flat_map(|&a| ALPHABET.iter().map(move |&b| [a, b]));
    let mut start = State::<XMODEM>::new();
    start.update(prefix);
    let suffix = openings
        .map(|[a, b]| {
            let mut state = start;
            state.update(&[a, b]);
            let [c, d] = (state.get() ^ *CLOSING).to_be_bytes();
            [a, b, c, d, b':']
        })
        .find(|suffix| suffix[2..4].iter().all(|byte| ALPHABET.contains(byte)))
        .expect("every state has a suffix, as a test shows");
    prefix.extend_from_slice(&suffix);
}

/// The cluster slot of a key, which is that of its hash tag if it has one.
pub fn slot_of(key: &[u8]) -> u16 {
    let after_brace = memchr::memchr(b'{', key).map(|open| &key[open + 1..]);
    let tag =
        after_brace.and_then(|rest| Some(&rest[..memchr::memchr(b'}', rest)?])).filter(|tag| !tag.is_empty());
    State::<XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// A hash tag, with its braces, that puts a key in this slot.
pub fn tag_for(slot: u16) -> String {
    static NUMBERS: Lazy<Vec<u32>> = Lazy::new(|| {
        let mut numbers = vec![0; SLOTS.into()];
        // These reach every slot, as a test shows.
        (0..200_000u32)
            .rev()
            .for_each(|n| numbers[usize::from(slot_of(itoa::Buffer::new().format(n).as_bytes()))] = n);
        numbers
    });
    format!("{{{}}}", NUMBERS[usize::from(slot)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(tag_for(slot).as_bytes()) == slot));
    }

    #[test]
    fn a_stored_key_has_the_slot_of_its_logical_key() {
        let mut prefix = b"acme:".to_vec();
        make_slot_safe(&mut prefix);
        for (key, slot) in [("foo", 12182), ("a{foo}b", 12182), ("{}foo", 9500), ("", 0)] {
            assert_eq!(slot_of(key.as_bytes()), slot);
            assert_eq!(slot_of(&[&prefix, key.as_bytes()].concat()), slot);
        }
    }

    #[test]
    fn every_possible_crc_state_has_a_suffix() {
        for state in 0..=u16::MAX {
            let mut prefix = state.to_be_bytes().to_vec();
            make_slot_safe(&mut prefix);
            assert_eq!(State::<XMODEM>::calculate(&prefix), 0);
        }
    }

    #[test]
    fn the_suffix_is_the_first_in_order() {
        for name in ["a:", "studio-42:", "baas:x%3A:"] {
            let by_search = (0..36usize.pow(4))
                .map(|n| {
                    let digits = [3, 2, 1, 0].map(|place| ALPHABET[n / 36usize.pow(place) % 36]);
                    [name.as_bytes(), &digits, b":"].concat()
                })
                .find(|prefix| State::<XMODEM>::calculate(prefix) == 0);
            let mut prefix = name.as_bytes().to_vec();
            make_slot_safe(&mut prefix);
            assert_eq!(Some(prefix), by_search);
        }
    }
}
