//! Splits a command that was typed as a line into its words, by Redis's rules for quotes.

/// Gives none if a quote is left open.
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        while let [b' ' | b'\t'..=b'\r', rest @ ..] = line {
            line = rest;
        }
        if line.is_empty() {
            return Some(words);
        }
        words.push(take_word(&mut line)?);
    }
}

fn take_word(line: &mut &[u8]) -> Option<Vec<u8>> {
    let (mut word, mut quote) = (Vec::new(), None);
    loop {
        let (byte, len) = match (quote, *line) {
            (None, [] | [b' ' | b'\t' | b'\r' | b'\n', ..]) => return Some(word),
            (Some(_), []) => return None,
            (_, [mark @ (b'"' | b'\''), ..]) if quote.is_none_or(|open| open == *mark) => {
                quote = quote.xor(Some(*mark));
                (None, 1)
            }
            (Some(b'\''), [b'\\', b'\'', ..]) => (Some(b'\''), 2),
            (Some(b'"'), [b'\\', escaped, rest @ ..]) => match (escaped, hex_pair(rest)) {
                (b'x', Some(byte)) => (Some(byte), 4),
                _ => (Some(unescape(*escaped)), 2),
            },
            (_, [byte, ..]) => (Some(*byte), 1),
        };
        word.extend(byte);
        *line = &line[len..];
    }
}

fn hex_pair(text: &[u8]) -> Option<u8> {
    let [high, low] = text.first_chunk()?.map(|digit: u8| char::from(digit).to_digit(16));
    Some((high? * 16 + low?) as u8)
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
