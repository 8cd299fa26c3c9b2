//! Finds Valkey, and starts one with persistence off on a free loopback port.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Process;

const REMEDY: &str = "Valkey 9 is needed: put valkey-server on PATH, or its path in VALKEY_SERVER. \
    Get it from valkey.io/download, or as the package valkey-server of conda-forge";

/// The version of the Valkey that [`start`] runs.
pub fn version() -> Result<String> {
    let output = command()?.arg("--version").output().context(REMEDY)?;
    let output = String::from_utf8_lossy(&output.stdout);
    Ok(output.split(' ').find_map(|word| word.strip_prefix("v=")).context(REMEDY)?.to_owned())
}

/// Starts a server, and returns its address.
pub fn start() -> Result<(Process, String)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = command()?;
    command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
    command.args(["--save", "", "--appendonly", "no"]);
    let (process, _) = Process::start(&mut command, "Ready to accept connections")?;
    Ok((process, address.to_string()))
}

fn command() -> Result<Command> {
    let program =
        PathBuf::from(std::env::var_os("VALKEY_SERVER").unwrap_or("valkey-server".into()));
    // The server starts in a folder of its own, where a relative path would mean another file.
    let is_path = program.components().count() > 1;
    Ok(Command::new(if is_path { std::path::absolute(program)? } else { program }))
}
