//! Splits the text of MIR into bodies, and takes out of them all that a tenant can word freely.
//!
//! ```text
//! fn shapes::<impl at a.rs:5:1: 5:9>::area(_1: &Shape) -> u32 {     a header
//!     let mut _2: &str;                                             its lines, indented
//! }
//! const SIDES: u32 = const 3_u32;                                   a body of one line
//! alloc1 (size: 1, align: 1) {                                      a constant's bytes
//!     61                                              │ a
//! }
//! ```

use std::iter;

/// The code of a function, a closure or a constant.
pub(super) struct Body {
    /// Its named segments. An `impl` goes by where it starts, as `LINE:COLUMN`.
    pub path: Vec<String>,
    /// The types of its parameters and its result.
    pub signature: String,
    /// Trimmed, and with every literal emptied.
    pub lines: Vec<String>,
}

/// Each body in `mir`, or `None` for text that is not recognized.
pub(super) fn bodies(mir: &str, file_name: &str) -> impl Iterator<Item = Option<Body>> {
    let mut lines = mir.split('\n').filter(|line| !line.is_empty() && !line.starts_with("//"));
    iter::from_fn(move || {
        loop {
            let header = lines.next()?;
            let Some(inside) = block(header, &mut lines) else { return Some(None) };
            if !is_data(header) {
                return Some(body(header, &inside, file_name));
            }
        }
    })
}

/// The lines of the block that `header` opens.
fn block<'a>(header: &str, lines: &mut impl Iterator<Item = &'a str>) -> Option<Vec<&'a str>> {
    let mut inside = Vec::new();
    if header.ends_with(';') || header.ends_with("{}") {
        return Some(inside);
    }
    header.strip_suffix('{')?;
    loop {
        match lines.next()? {
            "}" => return Some(inside),
            line => inside.push(line.strip_prefix("    ")?.trim()),
        }
    }
}

fn is_data(header: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    header
        .strip_prefix("alloc")
        .is_some_and(|it| it.trim_start_matches(is_digit).starts_with(" (size: "))
}

fn body(header: &str, inside: &[&str], file_name: &str) -> Option<Body> {
    let header = clean(header, file_name)?;
    // An array's length and an inline `const` have no keyword.
    let is_unnamed = header.contains("{constant#") && header.contains(" = ");
    let named = header.strip_prefix("fn ").or_else(|| header.strip_prefix("const "));
    let (path, signature) = split_path(named.or(is_unnamed.then_some(&*header))?)?;
    let lines = inside.iter().map(|line| clean(line, file_name)).collect::<Option<_>>()?;
    Some(Body { path, signature: signature.into(), lines })
}

/// Splits the path off the start of a header.
fn split_path(mut text: &str) -> Option<(Vec<String>, &str)> {
    let mut path = Vec::new();
    loop {
        if let Some(rest) = text.strip_prefix("<impl at ") {
            let (span, rest) = rest.split_once('>')?;
            path.push(span.split_once(": ")?.0.into());
            text = rest;
        } else {
            let (name, rest) = text.split_at(text.find([':', '(', '<', ' '])?);
            if !name.contains(['{', '[']) {
                path.push(name.trim_start_matches("r#").into());
            }
            text = rest;
        }
        match text.strip_prefix("::") {
            Some(rest) => text = rest,
            None => return text.starts_with(['(', ':']).then_some((path, text)),
        }
    }
}

/// Empties a line's literals, and drops the file's name from the spans in it.
fn clean(line: &str, file_name: &str) -> Option<String> {
    let (mut cleaned, mut rest) = (String::with_capacity(line.len()), line);
    while let Some(at) = rest.find(['"', '\'']) {
        let (quote, after) = (char::from(rest.as_bytes()[at]), &rest[at + 1..]);
        cleaned += &rest[..=at];
        let is_lifetime =
            quote == '\'' && !after.starts_with('\\') && after.chars().nth(1) != Some('\'');
        rest = if is_lifetime { after } else { after_literal(after, quote)? };
    }
    cleaned += rest;
    for opener in ["@", "<impl at "] {
        if cleaned.contains(opener) {
            cleaned = cleaned.replace(&format!("{opener}{file_name}:"), opener);
        }
    }
    Some(cleaned)
}

fn after_literal(text: &str, quote: char) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '\\' => _ = characters.next(),
            other if other == quote => return Some(characters.as_str()),
            _ => {}
        }
    }
}
