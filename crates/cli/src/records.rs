//! `tenon get`, `put`, `delete` and `scan`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenon_client::blocking::Client;
use tenon_client::limits::VALUE_BYTES;
use tenon_client::{Expiry, PutOptions, Table};

use crate::output::{self, Format, escape, json_bytes};
use crate::target::Target;

#[derive(clap::Args)]
struct InTable {
    /// The table's number
    #[arg(long, value_name = "N", default_value = "0")]
    table: u32,
}

impl InTable {
    fn connect(&self, target: &Target) -> Result<Client> {
        Ok(target.tenant()?.table(Table::new(self.table)))
    }
}

#[derive(clap::Args)]
struct Address {
    /// The record's key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    table: InTable,
}

impl Address {
    fn key(&self) -> &[u8] {
        self.key.as_encoded_bytes()
    }

    fn missing(&self) -> String {
        format!("key \"{}\" was not found in table {}", escape::field(self.key()), self.table.table)
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    address: Address,
    /// Print JSON, with the record's version and expiry
    #[arg(long)]
    json: bool,
}

impl Get {
    pub fn run(self, target: &Target) -> Result<()> {
        let Self { address, json } = self;
        let record = address.table.connect(target)?.get_record(address.key())?;
        let record = record.with_context(|| address.missing())?;
        if !json {
            return output::print_bytes(&record.value);
        }
        let expires =
            record.expires_at.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        output::print_json(&json!({
            "value": json_bytes(&record.value),
            "version": record.version,
            "expires_at_ms": expires.map(|since_epoch| since_epoch.as_millis()),
        }))
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    address: Address,
    /// The value, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Expire the record after this long: 250ms, 10s, 2h
    #[arg(long, value_name = "TIME", value_parser = tenon_bench::parse_duration)]
    ttl: Option<Duration>,
    /// Store only if the record has this version, as `get --json` shows it; 0 means absent
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Print the new version as JSON
    #[arg(long)]
    json: bool,
}

impl Put {
    pub fn run(self, target: &Target) -> Result<()> {
        let Self { address, value, ttl, if_version, json } = self;
        let client = address.table.connect(target)?;
        let value = if value == "-" { read_standard_input()? } else { value.into_encoded_bytes() };
        let options = PutOptions { expiry: ttl.map_or(Expiry::Never, Expiry::from), if_version };
        let version = client.put_with(address.key(), value, options)?;
        if json { output::print_json(&json!({ "version": version })) } else { Ok(()) }
    }
}

fn read_standard_input() -> Result<Vec<u8>> {
    let mut value = Vec::new();
    let mut input = io::stdin().take(VALUE_BYTES as u64 + 1);
    input.read_to_end(&mut value).context("cannot read standard input")?;
    ensure!(value.len() <= VALUE_BYTES, "the value is over the limit of {VALUE_BYTES} bytes");
    Ok(value)
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    address: Address,
}

impl Delete {
    pub fn run(self, target: &Target) -> Result<()> {
        let Self { address } = self;
        ensure!(address.table.connect(target)?.delete(address.key())?, address.missing());
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    table: InTable,
    /// Print each key's value too, after a tab
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    format: Format,
}

impl Scan {
    pub fn run(self, target: &Target) -> Result<()> {
        let client = target.bulk_tenant()?.table(Table::new(self.table.table));
        if self.values {
            self.print(client.scan().map(|record| record.map(|(key, value)| (key, Some(value)))))
        } else {
            self.print(client.scan_keys().map(|key| key.map(|key| (key, None))))
        }
    }

    /// Prints as it reads, since a table may be larger than this process's memory.
    fn print(
        &self,
        records: impl Iterator<Item = tenon_client::Result<(Vec<u8>, Option<Vec<u8>>)>>,
    ) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let mut empty = true;
        for record in records {
            let (key, value) = record?;
            if self.format.json {
                let mut object = json!({ "key": json_bytes(&key) });
                if let Some(value) = value {
                    object["value"] = json_bytes(&value);
                }
                let before = if empty { '[' } else { ',' };
                write!(out, "{before}\n  {}", escape::json(&object.to_string()))?;
            } else {
                let value = value.map(|value| format!("\t{}", escape::field(&value)));
                writeln!(out, "{}{}", escape::field(&key), value.unwrap_or_default())?;
            }
            empty = false;
        }
        if self.format.json {
            writeln!(out, "{}]", if empty { '[' } else { '\n' })?;
        }
        Ok(out.flush()?)
    }
}
