//! The two cores, and the servers that are started on one of them and watched from the other.

use std::fmt;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use core_affinity::CoreId;
use procfs::{CpuInfo, Current};
use tenon_bench::{Bench, Interrupt, Options};
use tenon_protocol::Url;

use crate::process::Process;
use crate::valkey;

pub struct Lab {
    pub interrupt: Interrupt,
    server_core: CoreId,
    generator_core: CoreId,
    valkey_version: String,
}

/// The servers, in the order of the table's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tenon,
    Valkey,
    Echo,
}

pub struct Server {
    pub kind: Kind,
    pub address: String,
    process: Process,
}

impl Lab {
    pub fn new() -> Result<Self> {
        let [server_core, generator_core, ..] =
            core_affinity::get_core_ids().unwrap_or_default()[..]
        else {
            bail!("two cores are needed: one for the servers and one for the generator");
        };
        pin(generator_core)?;
        let valkey_version = valkey::version()?;
        Ok(Self { interrupt: Interrupt::watch()?, server_core, generator_core, valkey_version })
    }

    pub fn start(&self, kind: Kind) -> Result<Server> {
        self.interrupt.check()?;
        // A process inherits the cores of the thread that starts it.
        pin(self.server_core)?;
        let started = match kind {
            Kind::Tenon => start_tenon(),
            Kind::Valkey => valkey::start(),
            Kind::Echo => start_echo(),
        };
        pin(self.generator_core)?;
        started.map(|(process, address)| Server { kind, address, process })
    }
}

impl fmt::Display for Lab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cpus, server) = (CpuInfo::current().ok(), self.server_core.id);
        let cpu = cpus.as_ref().and_then(|cpus| cpus.model_name(server)).unwrap_or("unknown CPU");
        writeln!(f, "Tenon {}, Valkey {}, {cpu}.", env!("CARGO_PKG_VERSION"), self.valkey_version)?;
        write!(f, "Servers on core {server}, generator on core {}, ", self.generator_core.id)?;
        writeln!(f, "loopback TCP, persistence off.")?;
        writeln!(
            f,
            "Unless named: 1M records, 30 B keys, 100 B values, Zipf 0.99, 4 x 256 in flight."
        )?;
        write!(f, "In brackets: the server's CPU share / the generator's busy share, in percent.")
    }
}

impl Server {
    /// Loads the workload that `flags` name, as `tenon bench` reads them.
    pub fn load(&self, flags: &str) -> Result<Bench> {
        let (target, operator) = match self.kind {
            Kind::Tenon => (String::new(), Some(self.url("admin")?)),
            Kind::Valkey => (format!("--resp {}", self.address), None),
            Kind::Echo => (format!("--echo {}", self.address), None),
        };
        let options =
            Options::try_parse_from(format!("bench --quiet {target} {flags}").split_whitespace())?;
        Ok(Bench::load(&options, operator.as_ref())?.without_clean_up())
    }

    /// The URL of Tenon's `admin` or `default`.
    pub fn url(&self, name: &str) -> Result<Url> {
        read_url(&self.process, name)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        Ok((self.watched()?.statm()?.resident * procfs::page_size()) as f64)
    }

    /// Runs `work`, and also returns the share of a core that the server used meanwhile.
    pub fn cpu_share<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        let ticks = || anyhow::Ok(self.watched()?.stat().map(|stat| stat.utime + stat.stime)?);
        let (before, start) = (ticks()?, Instant::now());
        let result = work()?;
        let cpu_secs = (ticks()? - before) as f64 / procfs::ticks_per_second() as f64;
        Ok((result, (cpu_secs / start.elapsed().as_secs_f64()).min(1.0)))
    }

    fn watched(&self) -> Result<procfs::process::Process> {
        Ok(procfs::process::Process::new(self.process.child.id().try_into()?)?)
    }
}

fn start_tenon() -> Result<(Process, String)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
    command.args("serve --data data --listen 127.0.0.1:0 --workers 1 --durability off".split(' '));
    let (process, _) = Process::start(&mut command, "ready")?;
    let address = read_url(&process, "admin")?.address;
    Ok((process, address))
}

fn start_echo() -> Result<(Process, String)> {
    Process::start(Command::new(std::env::current_exe()?).args(["--bench", "--echo"]), "ready")
}

fn read_url(tenon: &Process, name: &str) -> Result<Url> {
    Ok(std::fs::read_to_string(tenon.dir.path().join(format!("data/{name}.url")))?.parse()?)
}

fn pin(core: CoreId) -> Result<()> {
    ensure!(core_affinity::set_for_current(core), "cannot run on core {}", core.id);
    Ok(())
}
