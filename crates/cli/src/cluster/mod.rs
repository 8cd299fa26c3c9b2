//! `tenon cluster`: shows a cluster's nodes, and moves tenants between them.

mod balance;
mod plan;
mod status;
mod watch;

use anyhow::Result;
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Slots};

use self::watch::Order;
use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes with their backups and load, and the moves under way
    Status {
        /// Also show which node has which slots of this tenant
        #[arg(long, value_name = "NAME")]
        tenant: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Move a tenant, or some slots of a spread one, to a node while it is in use
    Migrate {
        /// The tenant
        tenant: String,
        /// The node that is to have it
        #[arg(long, value_name = "NODE")]
        to: String,
        /// Only these slots, such as 0-8191 or 7,100-199
        #[arg(long, value_name = "A-B")]
        slots: Option<Slots>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Give what is moving back to the nodes that had it
    Cancel {
        /// Only this tenant's moves
        tenant: Option<String>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Move all that a node has to the others and give it nothing more, so that it can be stopped
    Drain {
        /// The node
        node: String,
        /// Let it be given tenants again; nothing moves back
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Take a node that no longer runs out of the cluster
    Forget {
        /// The node
        node: String,
        /// Give up, for good, the records that only it had
        #[arg(long)]
        lose_data: bool,
    },
    /// Measure the load, and even it out with few moves
    Balance(balance::Balance),
}

#[derive(clap::Args)]
pub struct Wait {
    /// Return once the moves have begun
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        let client = target.operator()?;
        match self {
            Self::Status { tenant, format } => {
                status::print(&client.cluster_status(&tenant)?, &format)
            }
            Self::Migrate { tenant, to, slots, wait } => {
                let revision = client.migrate(&tenant, slots.clone(), &to)?;
                let order = Order { tenant, slots: slots.unwrap_or_else(Slots::all), to: Some(to) };
                wait.then(|| watch::moves(&client, revision, &[order]))
            }
            Self::Cancel { tenant, wait } => {
                let parts = client.cancel_moves(tenant.as_deref())?.into_iter();
                let orders: Vec<_> =
                    parts.map(|(tenant, slots)| Order { tenant, slots, to: None }).collect();
                if orders.is_empty() {
                    output::note("nothing is moving");
                    return Ok(());
                }
                wait.then(|| watch::moves(&client, 0, &orders))
            }
            Self::Drain { node, undo: true, .. } => {
                Ok(client.set_draining(&node, false).map(drop)?)
            }
            Self::Drain { node, undo: false, wait } => {
                let revision = client.set_draining(&node, true)?;
                wait.then(|| watch::drain(&client, revision, &node))
            }
            Self::Forget { node, lose_data } => forget(&client, &node, lose_data),
            Self::Balance(balance) => balance.run(&client),
        }
    }
}

impl Wait {
    fn then(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.no_wait { Ok(()) } else { wait() }
    }
}

fn forget(client: &Client, node: &str, lose_data: bool) -> Result<()> {
    match client.forget_node(node, lose_data) {
        Err(missing) if missing.kind() == ErrorKind::NotFound && !lose_data => {
            output::note(format_args!(
                "there is no node {node:?}; one that was taken over has left by itself"
            ));
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

/// A tenant, or some of its slots, as a message names it.
fn part_name(tenant: &str, slots: &Slots) -> String {
    if slots.is_all() { tenant.to_owned() } else { format!("{tenant} (slots {slots})") }
}
