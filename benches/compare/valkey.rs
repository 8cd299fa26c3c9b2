//! Finds Valkey, and starts one on a free loopback port.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Process, free_address};

const REMEDY: &str = "Valkey 9 is needed: put valkey-server on PATH, or its path in VALKEY_SERVER. \
    Get it from valkey.io/download, or as the package valkey-server of conda-forge";

/// The version of the Valkey that [`start`] runs.
pub fn version() -> Result<String> {
    let output = command()?.arg("--version").output().context(REMEDY)?;
    let output = String::from_utf8_lossy(&output.stdout);
    Ok(output.split(' ').find_map(|word| word.strip_prefix("v=")).context(REMEDY)?.to_owned())
}

/// Starts a server with more `flags`, and returns its address. By default it persists nothing.
///
/// Its log, if it has one, is never rewritten: no fork slows it, and a restart replays commands.
pub fn start(flags: &str) -> Result<(Process, String)> {
    let (address, mut command) = (free_address()?, command()?);
    command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
    command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
    command.args(flags.split_whitespace());
    let (process, _) = Process::start(command, "Ready to accept connections")?;
    Ok((process, address.to_string()))
}

fn command() -> Result<Command> {
    let program =
        PathBuf::from(std::env::var_os("VALKEY_SERVER").unwrap_or("valkey-server".into()));
    // The server starts in a folder of its own, where a relative path would mean another file.
    let is_path = program.components().count() > 1;
    Ok(Command::new(if is_path { std::path::absolute(program)? } else { program }))
}
