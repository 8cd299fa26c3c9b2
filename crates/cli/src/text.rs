//! Reads names and sizes as people type them, and quotes them back.

use crate::output::escape;

/// The most of a user's word that a message repeats.
const QUOTED_CHARS: usize = 60;

/// Whether two names differ only in letter case and in how their words are joined.
pub fn is_same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// The name that was most likely meant by `typed`, if any is close.
pub fn likely_name<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = letters(typed).take(QUOTED_CHARS).collect();
    let likeness = |name| {
        let name: String = letters(name).collect();
        // Jaro alone misses a name that is a word of the other, as in `max-memory` and `cert`.
        let is_part = typed.len() >= 3 && (typed.contains(&name) || name.contains(&typed));
        strsim::jaro_winkler(&typed, &name) + f64::from(is_part)
    };
    let close = names.into_iter().map(|name| (likeness(name), name)).filter(|(it, _)| *it > 0.8);
    close.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, name)| name)
}

/// A user's word in quotes, cut short if it is long.
pub fn quoted(word: &str) -> String {
    let start: String = word.chars().take(QUOTED_CHARS).collect();
    let more = if start.len() < word.len() { "..." } else { "" };
    format!("\"{}{more}\"", escape::line(&start))
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '-' | '_' | ' ')).map(|c| c.to_ascii_lowercase())
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "write a size, such as 512MiB or 2g")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_or_a_part_finds_its_name_and_a_stranger_finds_none() {
        let likely = |typed| likely_name(typed, ["data", "memory", "metrics", "tls-cert"]);
        assert_eq!(likely("memroy"), Some("memory"));
        assert_eq!(likely("MAX_MEMORY"), Some("memory"));
        assert_eq!(likely("cert"), Some("tls-cert"));
        assert_eq!(likely("appendonly"), None);
    }
}
