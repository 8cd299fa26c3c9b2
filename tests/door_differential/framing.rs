//! Commands as a person types them, and bytes that are not quite a command.

use crate::wire::array;
use crate::words::{Word, Words, as_c_text};

/// Whether Valkey takes a longer line depends on the pieces in which it arrives.
pub const INLINE_BYTES: usize = 60 << 10;

/// None has a time or a table as its argument, so it does no harm to change their bytes.
const FORMS: [&str; 5] =
    ["ECHO value", "SET key value", "APPEND key value", "MGET key | key", "PING"];

/// What may stand for the count of an array or the length of a string.
const LENGTHS: [&str; 12] =
    ["", "0", "-1", "-2", "+1", "01", " 1", "1 ", "x", "1.0", "2147483648", "99999999999999999999"];

/// The pieces of lines whose quotes and escapes may or may not pair up.
const LINE_PARTS: [&str; 16] = [
    " ", " ", "\t", "\"", "\"", "'", "'", "\\", "\\\"", "\\'", "\\n", "\\x41", "\\x4", "\\q", "a",
    "bc",
];

/// A line that stands for `command`, with each word bare or in either kind of quotes.
pub fn inline(command: &[Word], words: &mut Words) -> Vec<u8> {
    let mut line = words.pick(&["", "", "", " "]).as_bytes().to_vec();
    for word in command {
        let is_plain = word.iter().all(|byte| matches!(byte, b' '..=b'~') && *byte != b'\\');
        let is_bare = is_plain && !word.is_empty() && !word.iter().any(|b| b" \"'".contains(b));
        let text = String::from_utf8_lossy(word);
        let quoted = match words.rng.u32(..4) {
            0..2 if is_bare => text.into_owned(),
            0..3 if is_plain => format!("'{}'", text.replace('\'', "\\'")),
            _ => format!("\"{}\"", word.escape_ascii()),
        };
        line.extend([quoted.as_str(), words.pick(&[" ", " ", " ", "  ", "\t"])].concat().bytes());
    }
    line.pop();
    line.extend(words.pick(&["\r\n", "\r\n", "\n"]).bytes());
    line
}

/// A few commands, of which one is likely to be malformed.
pub fn malformed(seed: u64) -> Vec<u8> {
    let mut words = Words::new(seed);
    let [before, command, after] = [(); 3].map(|()| {
        let form = words.pick(&FORMS);
        // Any word may come to be read as an inline command.
        let tame = |word: Word| as_c_text(word[..word.len().min(20)].to_vec());
        Vec::from_iter(words.sentence(form).into_iter().map(tame))
    });
    let (count, strings) = (command.len(), &array(&command)[4..]);
    let odd = match words.rng.u32(..10) {
        0 => [format!("*{}\r\n", words.pick(&LENGTHS)).as_bytes(), strings].concat(),
        1 => format!("*2\r\n$4\r\nECHO\r\n${}\r\nx\r\n", words.pick(&LENGTHS)).into_bytes(),
        2 => [format!("*{}\r\n", words.pick(&[count - 1, count + 1])).as_bytes(), strings].concat(),
        3 => {
            let item = words.pick(&[":1", "+OK", "*1", "x", "", " $1", "\n", "_"]);
            format!("*2\r\n$4\r\nECHO\r\n{item}\r\n").into_bytes()
        }
        4 => {
            let end = words.pick(&["", "\n", "\r", "y\r\n", "\n\r", "\rx"]);
            format!("*2\r\n$4\r\nECHO\r\n$1\r\nx{end}").into_bytes()
        }
        5 => {
            let whole = array(&command);
            return [&array(&before), &whole[..words.rng.usize(..whole.len())]].concat();
        }
        6 => {
            let lines = ["\r\n", "\n", " \t \r\n", "*0\r\n", "*-1\r\n", "QUIT\r\n", "quit now\r\n"];
            words.pick(&lines).into()
        }
        _ => {
            let rest: String = (0..words.rng.u32(1..7)).map(|_| words.pick(&LINE_PARTS)).collect();
            // Valkey, unlike Redis and the door, sees no escape in a line's last two bytes.
            let end = if rest.contains('\\') { " \r\n" } else { "\r\n" };
            format!("{} {rest}{end}", words.pick(&["ECHO", "NOSUCH"])).into_bytes()
        }
    };
    [array(&before), odd, array(&after)].concat()
}
