//! Writes results to standard output, as text, tables or JSON, and notes to standard error.

pub mod escape;
pub mod progress;
pub mod times;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use tabwriter::TabWriter;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `data` as JSON if that was asked for, or else `rows` under `titles`.
    pub fn table<const N: usize>(
        &self,
        data: &impl Serialize,
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<()> {
        if self.json {
            return print_json(data);
        }
        let mut table = TabWriter::new(io::stdout().lock());
        writeln!(table, "{}", titles.join("\t"))?;
        for row in rows {
            writeln!(table, "{}", row.map(|cell| escape::line(&cell)).join("\t").trim_end())?;
        }
        Ok(table.flush()?)
    }
}

/// Prints a line of the result. Unlike `println!`, it does not panic on a closed pipe.
pub fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn print_json(data: &impl Serialize) -> Result<()> {
    print(escape::json(&serde_json::to_string_pretty(data)?))
}

/// Prints bytes that are the whole result: made safe on a terminal, and exact anywhere else.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        return print(escape::lines(bytes.strip_suffix(b"\n").unwrap_or(bytes)));
    }
    out.write_all(bytes)?;
    Ok(out.flush()?)
}

/// Tells the user something that is not a result.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Bytes in JSON: a string if they are UTF-8, or else `{"hex": "ff00"}`.
pub fn json_bytes(bytes: &[u8]) -> serde_json::Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex::encode(bytes) }), Into::into)
}
