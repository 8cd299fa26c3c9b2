//! The lines of an export, written and read.
//!
//! ```text
//! {"format":"tenon-export","version":1}
//! {"key":"greeting","value":"hello"}
//! {"table":3,"key":{"hex":"ff00"},"value":"x","expires_at_ms":1900000000000}
//! {"end":"tenon-export","records":2}
//! ```

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess};
use serde_json::value::RawValue;
use tenon_client::limits::{KEY_BYTES, VALUE_BYTES};
use tenon_client::{Entry, Table};

use crate::output::escape;
use crate::text;

const NAME: &str = "tenon-export";
const VERSION: u64 = 1;

/// No byte takes more than three in an export, so this holds the longest record.
pub const LINE_BYTES: usize = 200 << 20;
const _: () = assert!(LINE_BYTES > 3 * (KEY_BYTES + VALUE_BYTES) + 1024);

const RECORD_FIELDS: [&str; 4] = ["key", "value", "table", "expires_at_ms"];
const MOST_FIELDS: usize = 64;

/// As milliseconds this is in 1973, and as seconds past the year 5000.
const EARLIEST_EXPIRY_MS: u64 = 100_000_000_000;

const EXAMPLE: &str = r#"each line is one whole JSON object, such as {"key":"a","value":"b"}"#;

#[derive(Debug, PartialEq)]
pub enum Line {
    Start,
    Record(Entry),
    End { records: u64 },
}

impl Line {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Start => write!(out, r#"{{"format":"{NAME}","version":{VERSION}"#)?,
            Self::End { records } => write!(out, r#"{{"end":"{NAME}","records":{records}"#)?,
            Self::Record(Entry { table, key, value, expires_at_ms }) => {
                match table.number() {
                    0 => out.write_all(br#"{"key":"#)?,
                    number => write!(out, r#"{{"table":{number},"key":"#)?,
                }
                write_bytes(key, out)?;
                out.write_all(br#","value":"#)?;
                write_bytes(value, out)?;
                if let Some(at_ms) = expires_at_ms {
                    write!(out, r#","expires_at_ms":{at_ms}"#)?;
                }
            }
        }
        out.write_all(b"}\n")
    }

    pub fn parse(line: &str) -> Result<Self> {
        let mut fields = Fields::parse(line)?;
        if fields.take_mark("format") {
            let version: u64 = fields.number("version")?.context("\"version\" is missing")?;
            ensure!(
                version == VERSION,
                "this export has format version {version}, and this program reads {VERSION}; \
                 import it with the release that made it"
            );
            return fields.finish(Self::Start);
        }
        if fields.take_mark("end") {
            let records = fields.number("records")?.context("\"records\" is missing")?;
            return fields.finish(Self::End { records });
        }
        let (key, value) = (fields.bytes("key", KEY_BYTES)?, fields.bytes("value", VALUE_BYTES)?);
        let table = fields.number("table")?.map_or(Table::DEFAULT, Table::new);
        let expires_at_ms = fields.number("expires_at_ms")?;
        fields.finish(())?;
        ensure!(
            expires_at_ms.is_none_or(|at_ms| at_ms >= EARLIEST_EXPIRY_MS),
            "\"expires_at_ms\" is in 1973 or before; give milliseconds since 1970, not seconds or a \
             delay, or null for never"
        );
        let missing = |name| format!("\"{name}\" is missing or null; {EXAMPLE}");
        let (key, value) =
            (key.with_context(|| missing("key"))?, value.with_context(|| missing("value"))?);
        Ok(Self::Record(Entry { table, key, value, expires_at_ms }))
    }
}

/// A string if the bytes are text. Numbers in binary are often UTF-8 too, but read better in hex.
fn write_bytes(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    let is_binary = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r');
    match str::from_utf8(bytes).ok().filter(|text| !text.contains(is_binary)) {
        Some(text) if text.is_ascii() => Ok(serde_json::to_writer(out, text)?),
        Some(text) => out.write_all(escape::json(&serde_json::to_string(text)?).as_bytes()),
        None => {
            let mut digits = vec![0; bytes.len() * 2];
            hex::encode_to_slice(bytes, &mut digits).expect("there are two digits for each byte");
            [br#"{"hex":""#, &digits[..], br#""}"#].iter().try_for_each(|part| out.write_all(part))
        }
    }
}

/// The fields of a line that have not been taken yet. One that is null counts as absent.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hex<'a> {
    #[serde(alias = "Hex", alias = "HEX")]
    hex: &'a str,
}

impl<'a> Fields<'a> {
    fn parse(line: &'a str) -> Result<Self> {
        ensure!(
            !line.starts_with('['),
            "this starts a JSON array, but {EXAMPLE}; `jq -c '.[]'` makes such lines of an array"
        );
        ensure!(line.starts_with('{'), "this is not a JSON object; {EXAMPLE}");
        let mut input = serde_json::Deserializer::from_str(line);
        let fields = input.deserialize_map(Self(Vec::new()));
        fields.and_then(|fields| input.end().map(|()| fields)).map_err(|cause| {
            if cause.is_eof() {
                return anyhow!(
                    "the line ends inside its object, so it may be cut short; {EXAMPLE}"
                );
            }
            if line.contains('\r') {
                return anyhow!("lines end in a bare CR; save the file with LF or CRLF");
            }
            // The parser has seen this line alone, and takes it for the first.
            anyhow!("{}; {EXAMPLE}", cause.to_string().replace("at line 1 column", "at column"))
        })
    }

    /// The JSON of a field that is there.
    fn take(&mut self, name: &str) -> Option<&'a str> {
        let at = self.0.iter().position(|(typed, _)| text::is_same_name(typed, name))?;
        Some(self.0.remove(at).1.get())
    }

    /// Takes a field that marks the first or the last line of an export.
    fn take_mark(&mut self, name: &str) -> bool {
        let is_mark = |(typed, json): &(String, &RawValue)| {
            text::is_same_name(typed, name) && json.get().trim_matches('"') == NAME
        };
        self.0.iter().any(is_mark) && self.take(name).is_some()
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |json: &str| {
            let typed = json.trim_matches('"');
            // Dataframes write this for a column of numbers that has gaps.
            typed.strip_suffix(".0").unwrap_or(typed).parse().map_err(|_| {
                let (typed, most) = (text::quoted(typed), u64::MAX >> (64 - 8 * size_of::<T>()));
                anyhow!("\"{name}\" cannot be {typed}; write a whole number from 0 to {most}")
            })
        };
        self.take(name).map(parse).transpose()
    }

    fn bytes(&mut self, name: &str, limit_bytes: usize) -> Result<Option<Vec<u8>>> {
        let Some(json) = self.take(name) else { return Ok(None) };
        let bytes = if json.starts_with('"') {
            let text = serde_json::from_str::<String>(json).map(String::into_bytes);
            text.map_err(|_| anyhow!("\"{name}\" has half of a surrogate pair; write it as hex"))?
        } else if json.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            json.into()
        } else if let (true, Ok(Hex { hex })) = (json.starts_with('{'), serde_json::from_str(json))
        {
            hex::decode(hex).with_context(|| format!("\"{name}\" needs two hex digits a byte"))?
        } else {
            bail!(
                "\"{name}\" must be a string, a whole number or {{\"hex\":\"ff00\"}}; to store \
                 other JSON, make a string of it, as `jq -c '.{name} |= tojson'` does"
            )
        };
        let size = bytes.len();
        ensure!(size <= limit_bytes, "a {name} of {size} bytes is over the limit of {limit_bytes}");
        Ok(Some(bytes))
    }

    /// Refuses a field that nothing took, since to pass over one would lose what it says.
    fn finish<T>(self, line: T) -> Result<T> {
        let Some((typed, _)) = self.0.first() else { return Ok(line) };
        let quoted = text::quoted(typed);
        match text::likely_name(typed, RECORD_FIELDS) {
            Some(name) if text::is_same_name(typed, name) => {
                bail!("{quoted} is there twice, or on a line that is no record")
            }
            Some(name) => bail!("there is no field {quoted}; did you mean \"{name}\"?"),
            None => bail!("there is no field {quoted}; a record has {}", RECORD_FIELDS.join(", ")),
        }
    }
}

impl<'a> de::Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<Self, M::Error> {
        while let Some(field) = object.next_entry()? {
            if self.0.len() == MOST_FIELDS {
                return Err(de::Error::custom("too many fields"));
            }
            self.0.push(field);
        }
        self.0.retain(|(_, json)| json.get() != "null");
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(table: u32, key: &[u8], value: &[u8], expires_at_ms: Option<u64>) -> Line {
        let (table, key, value) = (Table::new(table), key.into(), value.into());
        Line::Record(Entry { table, key, value, expires_at_ms })
    }

    #[test]
    fn text_is_written_as_text_and_all_else_as_hex() {
        for (line, json) in [
            (record(0, b"", "é\n\u{202e}".as_bytes(), None), r#"{"key":"","value":"é\n\u202e"}"#),
            (
                record(7, b"\xff", b"\x01\0", Some(1 << 41)),
                r#"{"table":7,"key":{"hex":"ff"},"value":{"hex":"0100"},"expires_at_ms":2199023255552}"#,
            ),
            (Line::Start, r#"{"format":"tenon-export","version":1}"#),
            (Line::End { records: 2 }, r#"{"end":"tenon-export","records":2}"#),
        ] {
            let mut written = Vec::new();
            line.write(&mut written).unwrap();
            assert_eq!(String::from_utf8(written).unwrap(), format!("{json}\n"));
            assert_eq!(Line::parse(json).unwrap(), line);
        }
    }

    #[test]
    fn other_spellings_mean_the_same() {
        let line = r#"{ "Value": -12, "KEY": {"Hex": "4A"}, "table": "3", "expiresAtMs": null }"#;
        assert_eq!(Line::parse(line).unwrap(), record(3, b"J", b"-12", None));
        let line = r#"{"format":null,"key":"a","value":"1.0","table":3.0}"#;
        assert_eq!(Line::parse(line).unwrap(), record(3, b"a", b"1.0", None));
    }

    #[test]
    fn a_line_that_could_be_misread_is_refused_with_its_cause() {
        let long_key = format!(r#"{{"key":"{}","value":""}}"#, "k".repeat(KEY_BYTES + 1));
        for (line, cause) in [
            (r#"{"key":"a","vaule":"b"}"#, r#"did you mean "value"?"#),
            (r#"{"key":"a","value":"b","ttl":5}"#, r#"no field "ttl""#),
            (r#"{"key":"a","value":"b","key":"c"}"#, "twice"),
            (r#"{"key":"a","value":null}"#, r#""value" is missing"#),
            (r#"{"key":"a","value":1.50}"#, "must be a string"),
            (r#"{"key":"a","value":["ff"]}"#, "must be a string"),
            (r#"{"key":"a","value":{"hex":"ff","b":1}}"#, "must be a string"),
            (r#"{"key":"a","value":{"hex":"f"}}"#, "two hex digits"),
            (r#"{"key":"a","value":"\ud800"}"#, "surrogate"),
            (r#"{"key":"a","value":"b","table":4294967296}"#, "from 0 to 4294967295"),
            (r#"{"key":"a","value":"b","expires_at_ms":1900000000}"#, "not seconds"),
            (r#"{"key":"a","value":"b"}{"key":"c","value":"d"}"#, "at column 24"),
            (r#"{"key":"a","val"#, "cut short"),
            (r#"{"format":"tenon-export","version":2,"new":1}"#, "format version 2"),
            ("[", "array"),
            ("{}\r{}", "bare CR"),
            (&long_key, "over the limit of 65536"),
        ] {
            let said = format!("{:#}", Line::parse(line).unwrap_err());
            assert!(said.contains(cause), "{said}");
        }
    }
}
