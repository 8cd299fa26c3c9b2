//! A tenant's file, in the one form that both the gate and `rustc` read.

use std::ops::Range;

use crate::{Error, SOURCE_LIMIT_BYTES};

const NAME_LIMIT_CHARS: usize = 100;

/// A file's text, each character at the line and column where its author put it.
pub(crate) struct Source {
    /// Holds no separator, control character or `=`, so it is safe in a message and in a flag.
    pub name: String,
    pub text: String,
}

impl Source {
    /// Drops a byte-order mark and a shebang, so that no two lexers can disagree about them.
    pub fn new(file_name: &str, text: &str) -> Result<Self, Error> {
        let name = plain_name(file_name);
        if text.len() > SOURCE_LIMIT_BYTES {
            return Err(Error::Limit(format!(
                "{name} is {} bytes, over the {} MiB limit; split it into several extensions",
                text.len(),
                SOURCE_LIMIT_BYTES >> 20,
            )));
        }
        let mut text = text.trim_start_matches('\u{feff}');
        if text.strip_prefix("#!").is_some_and(|rest| !rest.trim_ascii_start().starts_with('[')) {
            text = &text[text.find('\n').unwrap_or(text.len())..];
        }
        Ok(Self { name, text: text.replace("\r\n", "\n").replace("\r\n", " \n") })
    }

    /// Turns each character but a line break in `ranges`, which are in order, into a space.
    pub fn blank(&mut self, ranges: &[Range<usize>]) {
        let (mut text, mut copied) = (String::with_capacity(self.text.len()), 0);
        for range in ranges {
            text += &self.text[copied..range.start];
            text += &self.text[range.clone()].replace(|c| c != '\n', " ");
            copied = range.end;
        }
        self.text = text + &self.text[copied..];
    }
}

fn plain_name(file_name: &str) -> String {
    let last = file_name.rsplit(['/', '\\']).next().unwrap_or_default();
    let plain = |c: char| if c.is_alphanumeric() || "._-+ ".contains(c) { c } else { '_' };
    let name: String = last.chars().take(NAME_LIMIT_CHARS).map(plain).collect();
    if name.trim_matches(['.', ' ']).is_empty() { "extension.rs".into() } else { name }
}
