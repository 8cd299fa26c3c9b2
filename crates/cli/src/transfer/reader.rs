//! Reads records from JSON Lines, and holds an export to its first and last line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tenon_client::Entry;

use super::format::{LINE_BYTES, Line};
use super::records;
use crate::decode::Decoded;

const BUFFER_BYTES: usize = 256 << 10;

/// As microseconds this is in 1973. An export may go past it, since a record may expire that late.
const TOO_LATE_EXPIRY_MS: u64 = 100_000_000_000_000;

const REMEDY: &str = "export again, or import only the lines that `jq -c 'select(.key)'` keeps";

pub struct Reader {
    input: BufReader<Box<dyn Read + Send>>,
    /// What messages call the input.
    name: String,
    buffer: Vec<u8>,
    line: u64,
    is_blank: bool,
    export: Option<OpenExport>,
}

/// An export whose last line is still to come.
struct OpenExport {
    first_line: u64,
    records: u64,
}

impl Reader {
    pub fn new(input: impl Read + Send + 'static, name: &str) -> Self {
        let input: Box<dyn Read + Send> = Box::new(Decoded::new(input));
        let (input, name) = (BufReader::with_capacity(BUFFER_BYTES, input), name.to_owned());
        Self { input, name, buffer: Vec::new(), line: 0, is_blank: true, export: None }
    }

    /// The next record and its line's number, or `None` at the end of an input that is whole.
    pub fn next(&mut self) -> Result<Option<(u64, Entry)>> {
        while self.read_line()? {
            let entry = self.take_line();
            if let Some(entry) =
                entry.with_context(|| format!("{}, line {}", self.name, self.line))?
            {
                return Ok(Some((self.line, entry)));
            }
        }
        let Self { name, line, .. } = self;
        // An export that fails at once leaves just this.
        ensure!(!self.is_blank, "{name} is empty, and even an export of no records has two lines");
        ensure!(
            self.export.is_none(),
            "{name} is cut short: it ends at line {line}, before the export's last line; {REMEDY}"
        );
        Ok(None)
    }

    fn read_line(&mut self) -> Result<bool> {
        self.buffer.clear();
        let mut bounded = self.input.by_ref().take(LINE_BYTES as u64 + 1);
        let read = bounded.read_until(b'\n', &mut self.buffer);
        let is_line = read.with_context(|| format!("cannot read {}", self.name))? > 0;
        self.line += u64::from(is_line);
        Ok(is_line)
    }

    fn take_line(&mut self) -> Result<Option<Entry>> {
        let limit = LINE_BYTES >> 20;
        ensure!(self.buffer.len() <= LINE_BYTES, "the line is over the limit of {limit} MiB");
        let text = str::from_utf8(&self.buffer).map_err(|cause| match cause.error_len() {
            None => anyhow!("the line ends inside a character, so it may be cut short"),
            Some(_) => anyhow!(
                "this is not UTF-8, or it is broken UTF-16; unpack the file, or save it as UTF-8"
            ),
        })?;
        // Where files have been joined, a byte-order mark starts a later line too.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(None);
        }
        self.is_blank = false;
        match (Line::parse(text)?, &mut self.export) {
            (Line::Record(entry), Some(export)) => {
                export.records += 1;
                return Ok(Some(entry));
            }
            (Line::Record(entry), None) => {
                ensure!(
                    entry.expires_at_ms.is_none_or(|at_ms| at_ms < TOO_LATE_EXPIRY_MS),
                    "\"expires_at_ms\" is past the year 5000; give milliseconds since 1970, not \
                     microseconds or nanoseconds, or null for never"
                );
                return Ok(Some(entry));
            }
            (Line::Start, None) => {
                self.export = Some(OpenExport { first_line: self.line, records: 0 });
            }
            (Line::Start, Some(OpenExport { first_line, .. })) => {
                bail!("an export starts, but the one from line {first_line} is cut short; {REMEDY}")
            }
            (Line::End { .. }, None) => {
                bail!("an export ends, but its first line has not come; {REMEDY}")
            }
            (Line::End { records: written }, Some(export)) => {
                let (had, has) = (records(written), export.records);
                ensure!(has == written, "the export had {had}, and now has {has}; {REMEDY}");
                self.export = None;
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Cursor};

    use super::*;

    const EXPORT: &str = concat!(
        "{\"format\":\"tenon-export\",\"version\":1}\n",
        "{\"key\":\"a\",\"value\":\"é\"}\n",
        "{\"key\":\"b\",\"value\":\"2\"}\n",
        "{\"end\":\"tenon-export\",\"records\":2}",
    );

    /// The numbers of the lines that are records.
    fn read(input: impl AsRef<[u8]>) -> Result<Vec<u64>, String> {
        let mut reader = Reader::new(Cursor::new(input.as_ref().to_vec()), "in");
        let lines = std::iter::from_fn(|| reader.next().transpose());
        lines.map(|it| it.map(|(line, _)| line).map_err(|error| format!("{error:#}"))).collect()
    }

    #[test]
    fn an_export_that_is_cut_at_any_byte_is_refused() {
        assert_eq!(read(EXPORT), Ok(vec![2, 3]));
        for length in 0..EXPORT.len() {
            let said = read(&EXPORT.as_bytes()[..length]).unwrap_err();
            assert!(said.contains(if length == 0 { "empty" } else { "cut short" }), "{said}");
        }
    }

    #[test]
    fn an_export_that_lacks_any_line_is_refused() {
        for lost in EXPORT.lines() {
            assert!(read(EXPORT.replace(lost, "")).unwrap_err().contains("export again"));
        }
    }

    #[test]
    fn exports_and_other_records_may_follow_a_whole_export_only() {
        let joined = format!("{EXPORT}\n\n{EXPORT}\n{{\"key\":1,\"value\":2}}");
        assert_eq!(read(joined), Ok(vec![2, 3, 7, 8, 10]));
        let (cut, _) = EXPORT.rsplit_once('\n').unwrap();
        assert!(read(format!("{cut}\n{EXPORT}")).unwrap_err().starts_with("in, line 4:"));
    }

    #[test]
    fn an_endless_line_is_refused() {
        let said = format!("{:#}", Reader::new(io::repeat(0), "in").next().unwrap_err());
        assert_eq!(said, "in, line 1: the line is over the limit of 200 MiB");
    }
}
