//! `tenon tenant`: the operator's commands.

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tenon_client::TenantInfo;

use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a tenant and print its URL, which cannot be looked up later
    Create {
        /// 1 to 64 letters, digits, `_` and `-`
        name: String,
    },
    /// List the tenants
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show what a tenant stores
    Show {
        /// The tenant
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Give a tenant a new token and print its new URL; the old one stops working
    Rotate {
        /// The tenant
        name: String,
    },
    /// Remove a tenant with its records and extensions
    Delete {
        /// The tenant
        name: String,
    },
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        let operator = target.operator()?;
        match self {
            Self::Create { name } => output::print(operator.create_tenant(&name)?),
            Self::List { format } => {
                let tenants = operator.list_tenants()?;
                print(&format, &tenants, &tenants)
            }
            Self::Show { name, format } => {
                let tenant = operator.tenant_info(&name)?;
                print(&format, &tenant, std::slice::from_ref(&tenant))
            }
            Self::Rotate { name } => output::print(operator.rotate_token(&name)?),
            Self::Delete { name } => Ok(operator.delete_tenant(&name)?),
        }
    }
}

fn print(format: &Format, data: &impl Serialize, tenants: &[TenantInfo]) -> Result<()> {
    let rows =
        tenants.iter().map(|TenantInfo { name, records, stored_bytes, extensions, .. }| {
            let stored = HumanBytes(*stored_bytes).to_string();
            [name.clone(), records.to_string(), stored, extensions.to_string()]
        });
    format.table(data, ["NAME", "RECORDS", "STORED", "EXTENSIONS"], rows)
}
