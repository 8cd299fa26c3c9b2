//! Whole commands, from their start to their exit, beside `valkey-cli`.

use std::fmt::Write;
use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{print_times, time};
use crate::lab::{Kind, Lab};
use crate::process::scratch_dir;
use crate::table::print_columns;

const LARGE_BYTES: usize = 16 << 20;

pub fn cli(lab: &Lab) -> Result<()> {
    print_columns(&["tenon", "valkey-cli"]);
    let (tenon, valkey, folder) =
        (lab.start(Kind::Tenon)?, lab.start(Kind::Valkey)?, scratch_dir()?);
    let (url, port) =
        (tenon.url("default")?, valkey.address.rsplit(':').next().unwrap_or_default());
    let (count, value) = (lab.shrunk(1_000_000) as usize, "v".repeat(100));
    let (mut lines, mut commands) = (String::new(), String::new());
    for key in (0..count).map(|number| format!("key:{number:026}")) {
        writeln!(lines, r#"{{"key":"{key}","value":"{value}"}}"#)?;
        write!(commands, "*3\r\n$3\r\nSET\r\n$30\r\n{key}\r\n$100\r\n{value}\r\n")?;
    }
    let inputs = [
        ("none", ""),
        ("large", &"v".repeat(LARGE_BYTES)),
        ("lines", &lines),
        ("commands", &commands),
    ];
    inputs.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;

    // Each has its words and its input, and must print at least so many bytes.
    let run = |mut command: Command, (words, input): (&str, &str), least_bytes: usize| {
        command.args(words.split(' ')).stdin(File::open(folder.path().join(input))?);
        let output = command.output().context("valkey-cli must be on PATH")?;
        ensure!(
            output.status.success() && output.stdout.len() >= least_bytes,
            "\"{words}\" has failed"
        );
        Ok(())
    };
    for (name, own, other, least_bytes) in [
        ("put".to_owned(), ("put k v", "none"), ("SET k v", "none"), 0),
        ("get".to_owned(), ("get k", "none"), ("GET k", "none"), 1),
        ("put of 16 MiB".to_owned(), ("put k -", "large"), ("-x SET k", "large"), 0),
        ("get of 16 MiB".to_owned(), ("get k", "none"), ("GET k", "none"), LARGE_BYTES),
        (format!("import of {count} records"), ("import -", "lines"), ("--pipe", "commands"), 0),
        (
            format!("scan of {count} keys"),
            ("scan", "none"),
            ("--scan --count 1000", "none"),
            31 * count,
        ),
    ] {
        let with_tenon = || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
            command.env("TENON_URL", url.to_string());
            run(command, own, least_bytes)
        };
        let with_valkey = || {
            let mut command = Command::new("valkey-cli");
            command.args(["-h", "127.0.0.1", "-p", port]);
            run(command, other, least_bytes)
        };
        print_times(&name, &[time(|| Ok(()), with_tenon)?, time(|| Ok(()), with_valkey)?], 1);
    }
    Ok(())
}
