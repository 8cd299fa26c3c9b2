//! `tenon serve`: runs a server until a signal stops it.

mod blame;
mod flags;
mod privileges;
mod settings;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Result};
use clap::CommandFactory;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tenon_server::{Bound, Config, Durability, Server, StartError, Stopper};

use self::blame::blame;
use self::flags::Flags;
use self::settings::{Given, Layered, Setting};
use crate::failure::Misuse;
use crate::log::{self, LogQueue};
use crate::output::{self, Format};

const SOURCES: &str = "\
Each setting is also a variable and a key of the config file: --tls-cert is TENON_TLS_CERT and
tls-cert. A flag beats a variable, which beats the file.";

#[derive(clap::Args)]
#[command(after_help = SOURCES)]
pub struct Serve {
    /// A TOML file of settings; paths in it are relative to it
    #[arg(long, value_name = "FILE", env = "TENON_CONFIG", hide_env_values = true)]
    #[arg(display_order = 0)]
    config: Option<PathBuf>,

    /// Check the settings and print where each comes from, but do not serve
    #[arg(long, display_order = 98)]
    check: bool,

    /// With --check, print JSON
    #[arg(long, requires = "check", display_order = 99)]
    json: bool,

    #[command(flatten)]
    flags: Layered<Flags>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let (flags, given) = self.flags.resolve(self.config.as_deref()).map_err(Misuse)?;
        log::start(flags.log_format, flags.log_level);
        settings::warn_of_unknown_variables::<Flags>(&crate::Cli::command());
        flags.check_rules(&given).map_err(Misuse)?;
        let config = flags.into_config();
        Bound::check(&config).map_err(|error| blame(error, &config, &given))?;
        if !self.check {
            return serve(config);
        }
        print_settings(&given, &Format { json: self.json })
    }
}

fn serve(config: Config) -> Result<()> {
    privileges::raise_descriptor_limit();
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGTERM]).context("cannot watch for signals")?;

    let (durability, has_dpdk) = (config.durability, config.dpdk.is_some());
    let bound = Bound::new(config)?;
    privileges::drop_all(has_dpdk)?;
    let _log = LogQueue::start();
    let (server, stopper, watching) = (OnceLock::new(), bound.stopper(), signals.handle());
    let served = thread::scope(|scope| {
        let watcher = thread::Builder::new().name("signals".to_owned());
        let watch = || follow_signals(&mut signals, &server, &stopper);
        watcher.spawn_scoped(scope, watch).map_err(StartError::Threads)?;
        let served = bound.start().map(|started| {
            announce(server.get_or_init(|| started), durability);
            stopper.wait();
        });
        watching.close();
        served
    });
    match served {
        Ok(()) | Err(StartError::Stopped) => tracing::info!("stopping"),
        Err(error) => return Err(error.into()),
    }
    server.into_inner().map_or(Ok(()), Server::stop).context("cannot close the store")
}

fn follow_signals(signals: &mut Signals, server: &OnceLock<Server>, stopper: &Stopper) {
    while signals.forever().next() == Some(SIGHUP) {
        // The server logs a reload that succeeds.
        match server.get().map(Server::reload_certificates) {
            Some(Ok(())) => {}
            Some(Err(cause)) => tracing::error!(%cause, "SIGHUP has changed nothing"),
            None => tracing::error!("SIGHUP has changed nothing, since the server is not ready"),
        }
    }
    stopper.stop();
}

fn announce(server: &Server, durability: Durability) {
    if durability == Durability::Off {
        tracing::warn!(
            "durability is off: records stay in memory, and are lost when the server stops"
        );
    }
    // A server goes on serving when nobody reads its output.
    _ = output::print(ready_line(server));
}

fn ready_line(server: &Server) -> String {
    let addresses = [
        ("ready", Some(server.address())),
        ("resp", server.resp_address()),
        ("udp", server.udp_address()),
        ("metrics", server.metrics_address()),
    ];
    let parts = addresses.iter().filter_map(|(name, at)| Some(format!("{name} on {}", (*at)?)));
    parts.collect::<Vec<_>>().join(", ")
}

fn print_settings(given: &Given, format: &Format) -> Result<()> {
    let rows = given.iter().map(|(name, Setting { value, source })| {
        [name.clone(), value.display().to_string(), source.to_string()]
    });
    let object = |[name, value, source]: [_; 3]| (name, json!({ "value": value, "from": source }));
    let data: serde_json::Map<_, _> = rows.clone().map(object).collect();
    format.table(&data, ["SETTING", "VALUE", "FROM"], rows)
}
