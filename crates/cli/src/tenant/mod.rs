//! `tenon tenant`: makes and manages tenants, and shows what they use.

mod quotas;

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{HumanBytes, HumanCount};
use tenon_client::{OPERATOR, Quota, TenantInfo};

use self::quotas::QuotaFlags;
use crate::output::{self, Format, escape, times};
use crate::target::Target;

const PARTIAL: &str = "may be too low: records are moving, or a node has not answered.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a tenant and print its URL, which cannot be looked up later
    Create {
        /// 1 to 64 letters, digits, `_` and `-`
        name: String,
        /// Let it lie on several nodes of a cluster; each request may then touch one slot only.
        /// This cannot be changed later
        #[arg(long)]
        spread: bool,
        #[command(flatten)]
        quotas: QuotaFlags,
    },
    /// Change a tenant's quotas, with effect at once
    #[command(group = QuotaFlags::at_least_one())]
    #[command(override_usage = "tenon tenant update <NAME> <QUOTAS>...")]
    Update {
        /// The tenant
        name: String,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        quotas: QuotaFlags,
    },
    /// List the tenants, with the main things that they use
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show what a tenant uses, beside its limits
    Show {
        /// The tenant [default: the one whose URL is used]
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Give a tenant a new token and print its new URL; the old one stops working
    Rotate {
        /// The tenant
        name: String,
        /// Let the old URL work for this long, and close its connections then
        #[arg(long, value_name = "TIME", value_parser = tenon_bench::parse_duration)]
        grace: Option<Duration>,
    },
    /// Refuse a tenant's requests, end its calls and close its connections, until it is resumed
    Suspend {
        /// The tenant
        name: String,
    },
    /// End a suspension
    Resume {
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
        match self {
            Self::Create { name, spread, quotas: QuotaFlags(given) } => {
                let quotas = given.into_iter().filter_map(|(quota, value)| Some((quota, value?)));
                output::print(match spread {
                    true => target.operator()?.create_spread_tenant(&name, quotas.collect())?,
                    false => target.operator()?.create_tenant_with(&name, quotas.collect())?,
                })
            }
            Self::Update { name, format, quotas: QuotaFlags(changes) } => {
                show(&target.operator()?.update_tenant(&name, changes)?, &format)
            }
            Self::List { format } => list(&target.operator()?.list_tenants()?, &format),
            Self::Show { name: Some(name), format } => {
                show(&target.operator()?.tenant_info(&name)?, &format)
            }
            Self::Show { name: None, format } => {
                let url = target.tenant_url()?;
                ensure!(url.name != OPERATOR, "the operator is no tenant; name the one to show");
                show(&target.connect(&url)?.tenant_info(&url.name)?, &format)
            }
            Self::Rotate { name, grace } => output::print(
                target.operator()?.rotate_token_with_grace(&name, grace.unwrap_or_default())?,
            ),
            Self::Suspend { name } => Ok(target.operator()?.suspend_tenant(&name)?),
            Self::Resume { name } => Ok(target.operator()?.resume_tenant(&name)?),
            Self::Delete { name } => Ok(target.operator()?.delete_tenant(&name)?),
        }
    }
}

fn list(tenants: &[TenantInfo], format: &Format) -> Result<()> {
    let titles = [
        "NAME",
        "RECORDS",
        "STORED",
        "QUOTA",
        "EXTENSIONS",
        "CONNECTIONS",
        "REQUESTS",
        "CPU",
        "STATE",
    ];
    let rows = tenants.iter().map(|tenant| {
        let quota = tenant.quotas.get(&Quota::StoredBytes);
        [
            tenant.name.clone(),
            count(tenant.records),
            HumanBytes(tenant.stored_bytes).to_string(),
            quota.map_or("default".into(), |bytes| HumanBytes(*bytes).to_string()),
            count(tenant.extensions),
            count(tenant.connections),
            count(tenant.requests),
            cpu_time(tenant),
            state(tenant),
        ]
    });
    format.table(&tenants, titles, rows)?;
    if tenants.iter().any(|tenant| tenant.is_partial) {
        output::note(format_args!("Some counts {PARTIAL}"));
    }
    Ok(())
}

fn state(tenant: &TenantInfo) -> String {
    let state = if tenant.standing.is_suspended { "suspended" } else { "active" };
    format!("{state}{}", if tenant.is_spread { ", spread" } else { "" })
}

fn show(tenant: &TenantInfo, format: &Format) -> Result<()> {
    let unlimited = [
        ("records", count(tenant.records)),
        ("requests", count(tenant.requests)),
        ("throttled requests", count(tenant.throttled_requests)),
        ("killed calls", count(tenant.killed_calls)),
        ("CPU time", cpu_time(tenant)),
    ];
    let unlimited =
        unlimited.map(|(title, used)| [title.into(), used, String::new(), String::new()]);
    format.table(tenant, quotas::TITLES, quotas::rows(tenant).chain(unlimited))?;
    notes(tenant).filter(|_| !format.json).try_for_each(|note| output::print(escape::line(&note)))
}

fn notes(tenant: &TenantInfo) -> impl Iterator<Item = String> {
    let suspended = "It is suspended; `tenon tenant resume` ends that.";
    let penalized = "A call was killed lately, so the CPU weight counts for a tenth for now.";
    let notes = [
        tenant.is_spread.then(|| "It is spread, so a request may touch one slot only.".into()),
        tenant.is_partial.then(|| format!("The counts {PARTIAL}")),
        tenant.standing.is_suspended.then(|| suspended.into()),
        tenant.is_penalized.then(|| penalized.into()),
        tenant
            .old_token_until_ms
            .map(|ms| format!("Its old token works until {}.", times::date(ms))),
    ];
    let disabled = (tenant.standing.disabled.iter())
        .map(|(name, party)| format!("Extension {name:?} is disabled by {party}."));
    notes.into_iter().flatten().chain(disabled)
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn cpu_time(tenant: &TenantInfo) -> String {
    format!("{:.3} s", tenant.cpu_time_us as f64 / 1e6)
}
