//! Names what figures are taken on.

use std::process::Command;

use anyhow::{Context, Result};
use procfs::{CpuInfo, Current, KernelVersion};

use crate::valkey;

/// The processor that has this core, and the versions of what runs on it.
pub fn describe(core: usize) -> Result<String> {
    let cpus = CpuInfo::current()?;
    let [name, family, model] = ["model name", "cpu family", "model"]
        .map(|it| cpus.get_field(core, it).unwrap_or("unknown"));
    let rustc = Command::new("rustc").arg("--version").output().context("cannot run rustc")?;
    let rustc = String::from_utf8_lossy(&rustc.stdout);
    let KernelVersion { major, minor, .. } = KernelVersion::current()?;
    Ok(format!(
        "{name} (family {family}, model {model}), {} cores; Linux {major}.{minor}, Rust {}, Tenon {}, Valkey {}.",
        cpus.num_cores(),
        rustc.split(' ').nth(1).unwrap_or("unknown"),
        env!("CARGO_PKG_VERSION"),
        valkey::version()?,
    ))
}
