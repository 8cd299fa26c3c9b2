//! `tenon operator`: replaces the operator's token.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tenon_bench::Interrupt;
use tenon_server::{STORE_FOLDER, TOKEN_WISH_FILE};

use crate::output;
use crate::target::Target;

/// How long a server has to notice the wish for a token, and how often its answer is looked for.
const PATIENCE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

const REMEDY: &str = "name the folder given to `serve --data`, as the server's user";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give the operator a new token and print its new URL, which admin.url gets too; the old one
    /// stops working
    Rotate {
        /// If the token is lost: ask the running server through its data folder, with no token
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        match self {
            Self::Rotate { data: None } => {
                output::print(target.operator()?.rotate_operator_token()?)
            }
            Self::Rotate { data: Some(data) } => output::print(ask_through(&data)?.trim_end()),
        }
    }
}

/// Returns the new text of `admin.url`.
fn ask_through(data: &Path) -> Result<String> {
    check_served(data)?;
    let (wish, shown) = (data.join(TOKEN_WISH_FILE), data.display());
    let read = || fs::read_to_string(data.join("admin.url")).ok();
    let (old, began, interrupt) = (read(), Instant::now(), Interrupt::watch()?);
    fs::File::create(&wish).with_context(|| format!("cannot write to {shown}; {REMEDY}"))?;
    while began.elapsed() < PATIENCE && interrupt.check().is_ok() {
        if let Some(new) = read().filter(|new| Some(new) != old.as_ref()) {
            return Ok(new);
        }
        std::thread::sleep(LOOK_AGAIN);
    }
    ensure!(
        fs::remove_file(&wish).is_ok(),
        "the server has taken the request, but no new token is in admin.url yet; see its log"
    );
    interrupt.check().context("the token stays as it was")?;
    bail!("the server on {shown} has not answered, so the token stays; try again once it is ready")
}

fn check_served(data: &Path) -> Result<()> {
    let shown = data.display();
    if tenon_server::is_served(data).with_context(|| format!("cannot read {shown}; {REMEDY}"))? {
        return Ok(());
    }
    let is_data = [STORE_FOLDER, "default.url"].iter().any(|name| data.join(name).exists());
    ensure!(is_data, "{shown} is no data folder; {REMEDY}");
    bail!(
        "no server is running on {shown}; delete admin.url there, and the next start issues a new token; \
         in a cluster, name the folder of a running node"
    )
}
