//! The two cores, and the servers that are started on one of them and watched from the other.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Parser;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tenon_bench::{Bench, Interrupt, Options};
use tenon_client::blocking::Client;
use tenon_protocol::Url;

use crate::host::Host;
use crate::process::{Process, free_address};
use crate::{machine, valkey};

pub const WARMUP: Duration = Duration::from_millis(200);

const DATA: &str = "data";

pub struct Lab {
    pub interrupt: Interrupt,
    pub server_core: usize,
    pub generator_core: usize,
    /// For a second worker: a third core, or else the generator's.
    pub spare_core: usize,
    /// The processor, and the versions of what runs on it.
    pub machine: String,
    shrink: NonZeroU32,
}

/// The servers, in the order of the table's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tenon,
    Valkey,
    Echo,
}

/// What a server does with the disk.
#[derive(Clone, Copy)]
pub enum Persistence {
    Off,
    /// Tenon's default, and Valkey's `appendfsync always`.
    Synced,
    /// The same, but Valkey leaves syncing to the system: it loads sooner, and a kill loses nothing.
    Logged,
    /// Synced, with this many bytes as Tenon's `--memory`.
    Within(u32),
}

pub struct Server {
    pub kind: Kind,
    pub address: String,
    process: Process,
    /// Tenon's data folder, from the process's working folder.
    data: PathBuf,
}

impl Lab {
    pub fn new(shrink: NonZeroU32) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        let [server_core, generator_core, ..] = cores[..] else {
            bail!("two cores are needed: one for the servers and one for the generator");
        };
        pin(&[generator_core])?;
        Ok(Self {
            interrupt: Interrupt::watch()?,
            server_core,
            generator_core,
            spare_core: cores.get(2).copied().unwrap_or(generator_core),
            machine: machine::describe(server_core)?,
            shrink,
        })
    }

    /// The flag for this many records, or for fewer under `--shrink`.
    pub fn records(&self, records: u32) -> String {
        format!("--records {}", self.shrunk(records))
    }

    /// This many, or fewer under `--shrink`.
    pub fn shrunk(&self, count: u32) -> u32 {
        count.div_ceil(self.shrink.get())
    }

    /// This long, or less under `--shrink`.
    pub fn time(&self, secs: u64) -> Duration {
        (Duration::from_secs(secs) / self.shrink.get()).max(Duration::from_millis(400))
    }

    /// The flags for a run of that long.
    pub fn run_for(&self, secs: u64) -> String {
        format!("--warmup {WARMUP:?} --duration {:?}", self.time(secs))
    }

    pub fn has_spare_core(&self) -> bool {
        self.spare_core != self.generator_core
    }

    pub fn start(&self, kind: Kind) -> Result<Server> {
        self.start_with(kind, Persistence::Off)
    }

    pub fn start_with(&self, kind: Kind, persistence: Persistence) -> Result<Server> {
        let (process, address) = self.on_cores(&[self.server_core], || match kind {
            Kind::Tenon => start_tenon(persistence),
            Kind::Valkey => start_valkey(persistence),
            Kind::Echo => start_echo(),
        })?;
        Ok(Server { kind, address, process, data: DATA.into() })
    }

    /// Starts Tenon with periodic durability, on a folder that outlasts it.
    pub fn start_in(&self, data: &Path) -> Result<Server> {
        self.serve_on(&[self.server_core], data, "--workers 1 --durability periodic")
    }

    /// Starts Tenon with persistence off, and with more `flags`.
    pub fn start_one_worker(&self, flags: &str) -> Result<Server> {
        let flags = format!("--workers 1 --durability off {flags}");
        self.serve_on(&[self.server_core], DATA.as_ref(), &flags)
    }

    /// The same with two workers on two cores.
    pub fn start_two_workers(&self, flags: &str) -> Result<Server> {
        let flags = format!("--workers 2 --durability off {flags}");
        self.serve_on(&[self.server_core, self.spare_core], DATA.as_ref(), &flags)
    }

    pub fn start_valkey_on(&self, core: usize, flags: &str) -> Result<Server> {
        let (process, address) = self.on_cores(&[core], || valkey::start(flags))?;
        Ok(Server { kind: Kind::Valkey, address, process, data: DATA.into() })
    }

    pub fn serve_on(&self, cores: &[usize], data: &Path, flags: &str) -> Result<Server> {
        let (process, address) = self.on_cores(cores, || serve(data, flags))?;
        Ok(Server { kind: Kind::Tenon, address, process, data: data.into() })
    }

    /// Starts Tenon with one worker and persistence off, on a host of its own.
    pub fn start_on(&self, host: &Host, flags: &[&str]) -> Result<Server> {
        let address = host.free_address().to_string();
        let mut command = host.command(env!("CARGO_BIN_EXE_tenon"));
        command.args(["serve", "--listen", &address, "--data", DATA, "--allow-plaintext"]);
        command.args(["--workers", "1", "--durability", "off"]).args(flags);
        let (process, _) =
            self.on_cores(&[self.server_core], || Process::start(command, "ready on"))?;
        Ok(Server { kind: Kind::Tenon, address, process, data: DATA.into() })
    }

    /// Has `command`, which starts this program, run one measure on the same cores and at the same size.
    pub fn run_again(&self, mut command: Command, measure: &str) -> Result<Output> {
        command.args(["--bench", measure, "--shrink", &self.shrink.to_string()]);
        command.stderr(Stdio::inherit());
        self.on_cores(&[self.server_core, self.generator_core], || Ok(command.output()?))
    }

    /// Starts a killed server again, and waits until it is ready.
    pub fn restart(&self, server: &mut Server) -> Result<()> {
        self.on_cores(&[self.server_core], || server.process.restart())
    }

    /// A process inherits the cores of the thread that starts it.
    fn on_cores<T>(&self, cores: &[usize], start: impl FnOnce() -> Result<T>) -> Result<T> {
        self.interrupt.check()?;
        pin(cores)?;
        let started = start();
        pin(&[self.generator_core])?;
        started
    }
}

impl fmt::Display for Lab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, server_core, generator_core, .. } = self;
        write!(
            f,
            "{machine}\nServers on core {server_core}, generator on core {generator_core}, "
        )?;
        writeln!(
            f,
            "loopback TCP, persistence off unless a row is about the disk or says otherwise."
        )?;
        if self.shrink.get() > 1 {
            writeln!(f, "Most measures have 1/{} of their size: a trial.", self.shrink)?;
        }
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
        let options = options(&format!("{target} {flags}"))?;
        Ok(Bench::load(&options, operator.as_ref())?.without_clean_up())
    }

    /// Signs in to Tenon as the operator.
    pub fn operator(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.url("admin")?, Default::default())?)
    }

    /// The URL of Tenon's `admin` or `default`.
    pub fn url(&self, name: &str) -> Result<Url> {
        Ok(std::fs::read_to_string(self.data().join(format!("{name}.url")))?.parse()?)
    }

    /// Tenon's data folder.
    pub fn data(&self) -> PathBuf {
        self.process.dir.path().join(&self.data)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()
    }

    /// The most that has been resident since it started.
    pub fn peak_resident_bytes(&self) -> Result<f64> {
        Ok((self.watched()?.status()?.vmhwm.context("the server has ended")? << 10) as f64)
    }

    /// What it has read from the disk itself, and not from the page cache.
    pub fn disk_read_bytes(&self) -> Result<u64> {
        Ok(self.watched()?.io()?.read_bytes)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        resident_bytes(&self.watched()?)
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

/// Loads the workload that `flags` name into the Tenon of this operator, and by the way that its URL names.
pub fn load_at(operator: &Url, flags: &str) -> Result<Bench> {
    Ok(Bench::load(&options(flags)?, Some(operator))?.without_clean_up())
}

/// Loads the workload that `flags` name into tenants that exist.
pub fn load_into(tenants: &[Url], flags: &str) -> Result<Bench> {
    Bench::load_into(&options(&format!("--tenants {} {flags}", tenants.len()))?, tenants)
}

pub fn options(flags: &str) -> Result<Options> {
    Ok(Options::try_parse_from(format!("bench --quiet {flags}").split_whitespace())?)
}

fn start_tenon(persistence: Persistence) -> Result<(Process, String)> {
    let flags = match persistence {
        Persistence::Off => "--durability off".to_owned(),
        Persistence::Within(bytes) => format!("--memory {bytes}"),
        Persistence::Synced | Persistence::Logged => String::new(),
    };
    serve(DATA.as_ref(), &format!("--workers 1 {flags}"))
}

fn serve(data: &Path, flags: &str) -> Result<(Process, String)> {
    let address = free_address()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
    command.args(format!("serve --listen {address} {flags} --data").split_whitespace()).arg(data);
    Ok((Process::start(command, "ready on")?.0, address.to_string()))
}

fn start_valkey(persistence: Persistence) -> Result<(Process, String)> {
    valkey::start(match persistence {
        Persistence::Off => "--appendonly no",
        Persistence::Logged => "--appendonly yes --appendfsync no",
        Persistence::Synced | Persistence::Within(_) => "--appendonly yes --appendfsync always",
    })
}

fn start_echo() -> Result<(Process, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--bench", "--echo"]);
    Process::start(command, "ready")
}

pub fn resident_bytes(process: &procfs::process::Process) -> Result<f64> {
    Ok((process.statm()?.resident * procfs::page_size()) as f64)
}

/// Keeps this thread, and what it starts, on `cores`.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core));
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on the cores {cores:?}"))
}
