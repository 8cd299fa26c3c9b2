//! Redis's patterns for keys, matched in time that goes by the key's length.
//!
//! Each part of a pattern but `*` takes one byte and is one bit. A set bit says that the text so far can
//! end before that part, so all the ways to match advance together and none is tried twice.

use crate::Refusal;

const PATTERN_BYTES: usize = 1023;
const MOST_WORDS: usize = (PATTERN_BYTES + 1) / 64;

/// A pattern with `*`, `?`, `[classes]` and `\`.
pub struct Glob {
    words: usize,
    parts: usize,
    /// For each byte, the parts that take it.
    takers: Vec<u64>,
    /// The parts that have a `*` before them.
    stars: Vec<u64>,
    /// Of the patterns with stars only, Redis lets just `*` match the empty key.
    takes_empty: bool,
}

impl Glob {
    /// Fails if the pattern is too long.
    pub fn new(mut pattern: &[u8]) -> Result<Self, Refusal> {
        if pattern.len() > PATTERN_BYTES {
            return Err(format!("LIMIT a pattern may have {PATTERN_BYTES} bytes").as_str().into());
        }
        let (words, takes_empty) = (pattern.len() / 64 + 1, matches!(pattern, b"" | b"*"));
        let (mut takers, mut stars, mut parts) = (vec![0; 256 * words], vec![0; words], 0);
        while !pattern.is_empty() {
            let (word, bit) = (parts / 64, 1 << (parts % 64));
            let Some(taken) = take_part(&mut pattern) else {
                stars[word] |= bit;
                continue;
            };
            (0..256)
                .filter(|byte| taken[*byte])
                .for_each(|byte| takers[byte * words + word] |= bit);
            parts += 1;
        }
        Ok(Self { words, parts, takers, stars, takes_empty })
    }

    /// Whether all of `text` fits it.
    pub fn matches(&self, text: &[u8]) -> bool {
        let (last_word, last_bit) = (self.parts / 64, 1 << (self.parts % 64));
        let mut reached = [0u64; MOST_WORDS];
        reached[0] = 1;
        for byte in text {
            if reached[last_word] & self.stars[last_word] & last_bit != 0 {
                return true;
            }
            let (takers, mut carry, mut any) =
                (&self.takers[usize::from(*byte) * self.words..], 0, 0);
            for ((reached, stars), takers) in reached.iter_mut().zip(&self.stars).zip(takers) {
                let moved = *reached & takers;
                (*reached, carry) = (moved << 1 | carry | *reached & stars, moved >> 63);
                any |= *reached;
            }
            if any == 0 {
                return false;
            }
        }
        if text.is_empty() { self.takes_empty } else { reached[last_word] & last_bit != 0 }
    }
}

/// The bytes that the next part takes, or none for a `*`.
fn take_part(pattern: &mut &[u8]) -> Option<[bool; 256]> {
    let only = |byte: &u8| Some(std::array::from_fn(|other| other == usize::from(*byte)));
    let (part, rest) = match *pattern {
        [b'*', rest @ ..] => (None, rest),
        [b'?', rest @ ..] => (Some([true; 256]), rest),
        [b'[', b'^', rest @ ..] => {
            let (class, rest) = split_class(rest);
            (Some(class.map(|is_in| !is_in)), rest)
        }
        [b'[', rest @ ..] => {
            let (class, rest) = split_class(rest);
            (Some(class), rest)
        }
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (only(byte), rest),
        [] => (None, *pattern),
    };
    *pattern = rest;
    part
}

/// A class that is not closed ends with the pattern.
fn split_class(mut pattern: &[u8]) -> ([bool; 256], &[u8]) {
    let mut class = [false; 256];
    loop {
        let (first, last, rest) = match pattern {
            [b'\\', byte, rest @ ..] => (byte, byte, rest),
            [b']', rest @ ..] | rest @ [] => return (class, rest),
            [first, b'-', last, rest @ ..] => (first, last, rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        // Redis compares them as C's signed characters.
        let [first, last] = [first, last].map(|byte| byte.cast_signed());
        (first.min(last)..=first.max(last))
            .for_each(|byte| class[usize::from(byte.cast_unsigned())] = true);
        pattern = rest;
    }
}
