//! Makes a tenant's text safe to show: it cannot steer a terminal or pass for a line of ours.

/// A key or a value on one line. Backslashes are doubled, so different bytes never look alike.
pub fn field(bytes: &[u8]) -> String {
    escape(bytes, |c| is_unsafe(c) || c == '\\')
}

/// A message on one line.
pub fn line(text: &str) -> String {
    escape(text.as_bytes(), is_unsafe)
}

/// Text that is a command's whole result, with its line breaks and tabs.
pub fn lines(bytes: &[u8]) -> String {
    escape(bytes, |c| is_unsafe(c) && !matches!(c, '\n' | '\t'))
}

/// A compiler's diagnostics, with each line indented.
pub fn block(text: &str) -> String {
    let indented = text.trim_end().lines().map(|text| format!("    {}", lines(text.as_bytes())));
    indented.map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// The same JSON, with escapes for the unsafe characters that JSON allows in a string.
pub fn json(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) && c != '\n' {
            out += &format!("\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

fn escape(bytes: &[u8], needs_escape: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !needs_escape(c) => out.push(c),
                _ if c.is_ascii() => out.extend((c as u8).escape_ascii().map(char::from)),
                _ => out.extend(c.escape_unicode()),
            }
        }
        out.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    out
}

/// Control characters, line separators, and the marks that reorder what is around them.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\r\n\u{9b}\u{202e}\\";

    #[test]
    fn a_field_is_one_line_that_tells_all_bytes_apart() {
        assert_eq!(field(HOSTILE.as_bytes()), r"é\x1b[2J\r\n\u{9b}\u{202e}\\");
        assert_eq!(field(b"\xff\\xff\t"), r"\xff\\xff\t");
    }

    #[test]
    fn no_line_of_a_block_starts_at_the_margin() {
        assert_eq!(block("error: a\n\nready\x07\n"), "    error: a\n\n    ready\\x07");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let escaped = json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!escaped.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }
}
