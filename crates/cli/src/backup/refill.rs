//! Writes a backup's tenants into a running server as any client would, each whole or not at all.

use std::collections::HashSet;
use std::mem;

use anyhow::{Context, Result, ensure};
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_client::{Pipeline, Quota, Quotas, Standing, Table, TenantInfo, Url};
use tenon_server::SavedTenant;
use tenon_store::ReadBuf;

use crate::bulk::{self, BatchSize};
use crate::output::{self, progress};

/// The tenant that every server has, so that it is filled and emptied, not made and removed.
const DEFAULT: &str = "default";

pub struct Refill<'a> {
    operator: Client,
    interrupt: &'a Interrupt,
}

impl<'a> Refill<'a> {
    /// Fails at once for anyone but the operator.
    pub fn new(operator: Client, interrupt: &'a Interrupt) -> Result<Self> {
        operator.server_info()?;
        Ok(Self { operator: operator.with_timeout(bulk::TIMEOUT), interrupt })
    }

    /// Fails if the server has any of these tenants, other than an empty `default` that is not suspended.
    pub fn check_vacant(&self, names: &[&String]) -> Result<()> {
        let names: HashSet<_> = names.iter().copied().collect();
        let is_in_the_way = |TenantInfo { name, records, extensions, .. }: &TenantInfo| {
            names.contains(name) && (name != DEFAULT || records + extensions > 0)
        };
        let tenants = self.operator.list_tenants()?;
        let taken: Vec<_> = tenants
            .iter()
            .filter(|it| is_in_the_way(it))
            .map(|it| format!("{:?}", it.name))
            .collect();
        ensure!(
            taken.is_empty(),
            "the server has {} already, and a restore never overwrites; \
             choose another name with --tenant NAME --as NEW",
            taken.join(", ")
        );
        ensure!(
            !tenants.iter().any(|it| names.contains(&it.name) && it.standing.is_suspended),
            "tenant {DEFAULT:?} is suspended, so it cannot be filled; run `tenon tenant resume {DEFAULT}`, \
             or choose another name with --tenant NAME --as NEW"
        );
        Ok(())
    }

    /// Brings `saved` back under `name`, and prints its URL if it has a new token.
    pub fn restore(&self, saved: &SavedTenant, name: &String) -> Result<()> {
        let failed = || format!("tenant {name:?} was not restored");
        let url = self.claim(name, saved.is_spread).with_context(failed)?;
        // The server must know the token of `default`, to keep it in `default.url`.
        let keeps_token = *name == saved.name && name != DEFAULT;
        let before = self.operator.tenant_info(name).with_context(failed)?.quotas;
        let filled = self.fill(saved, &url).and_then(|records| {
            self.set_quotas(
                name,
                before.clone().into_iter().chain(saved.quotas.clone()).collect(),
            )?;
            if saved.standing != Standing::default() {
                self.operator.set_standing(name, saved.standing.clone())?;
            }
            if keeps_token {
                self.operator.set_token_hash(name, saved.token_hash)?;
            }
            Ok(records)
        });
        let records = filled.with_context(|| match self.undo(saved, &url, before) {
            Ok(()) => failed(),
            Err(cause) => format!("a part of tenant {name:?} is left in the server ({cause:#})"),
        })?;
        let extensions = saved.extensions.len();
        output::note(format_args!("restored {name:?}: {records} records, {extensions} extensions"));
        if !keeps_token {
            // A bare error from a closed pipe would count as success, with tenants still to come.
            output::print(url)
                .context("cannot print the URL; `tenon tenant rotate` gives another")?;
        }
        Ok(())
    }

    /// Returns the only URL of an empty tenant, so that nobody else sees it half filled.
    fn claim(&self, name: &String, is_spread: bool) -> Result<Url> {
        if name != DEFAULT && is_spread {
            return Ok(self.operator.create_spread_tenant(name, Default::default())?);
        } else if name != DEFAULT {
            return Ok(self.operator.create_tenant(name)?);
        }
        let url = self.operator.rotate_token(name)?;
        self.check_vacant(&[name])?;
        Ok(url)
    }

    fn fill(&self, saved: &SavedTenant, url: &Url) -> Result<u64> {
        self.interrupt.check()?;
        // It may have more than its quotas allow, if they were lowered later. Without one on bytes,
        // it gets its share, so that it cannot crowd the others out.
        let bytes = saved.quotas.get(&Quota::StoredBytes).map(|_| (Quota::StoredBytes, 1 << 60));
        let extensions = (Quota::Extensions, saved.extensions.len() as u64);
        self.set_quotas(&url.name, bytes.into_iter().chain([extensions]).collect())?;
        let client = self.operator.sign_in(url)?;
        for extension in &saved.extensions {
            (client.push(&extension.name, &extension.file_name, &extension.source))
                .with_context(|| format!("cannot push the extension {:?}", extension.name))?;
            self.interrupt.check()?;
        }
        send(&client, saved, &format!("restoring {:?}", url.name), |pipeline, key, record| {
            pipeline.put_expiring(key, &record[..], bulk::expiry(record.expires_at()));
            self.interrupt.check()
        })
    }

    /// Gives a tenant these quotas, and the defaults for the rest.
    fn set_quotas(&self, name: &str, quotas: Quotas) -> Result<()> {
        let old = self.operator.tenant_info(name)?.quotas.into_keys().map(|quota| (quota, None));
        let changes = old.chain(quotas.into_iter().map(|(quota, value)| (quota, Some(value))));
        Ok(self.operator.update_tenant(name, changes.collect()).map(drop)?)
    }

    fn undo(&self, saved: &SavedTenant, url: &Url, quotas: Quotas) -> Result<()> {
        if url.name != DEFAULT {
            return Ok(self.operator.delete_tenant(&url.name)?);
        }
        let emptied = self.empty(saved, url);
        self.set_quotas(DEFAULT, quotas).context("its quotas are not as they were")?;
        emptied
    }

    fn empty(&self, saved: &SavedTenant, url: &Url) -> Result<()> {
        let client = self.operator.sign_in(url)?;
        for extension in client.list_extensions()? {
            client.remove_extension(&extension.name)?;
        }
        send(&client, saved, &format!("emptying {DEFAULT:?}"), |pipeline, key, _| {
            pipeline.delete(key);
            Ok(())
        })
        .map(drop)
    }
}

/// Whether it is a `default` with nothing to restore, which need not clash with the server's.
pub fn is_unused_default(saved: &SavedTenant) -> bool {
    saved.name == DEFAULT
        && saved.tenant.usage().records == 0
        && saved.extensions.is_empty()
        && saved.standing == Standing::default()
}

/// Sends the request that `add` makes of each record, and returns how many there were.
fn send(
    client: &Client,
    saved: &SavedTenant,
    phase: &str,
    add: impl Fn(&mut Pipeline, &[u8], &ReadBuf) -> Result<()>,
) -> Result<u64> {
    let bar = progress::records(phase, saved.tenant.usage().records);
    let (mut pipeline, mut records, mut unsent) = (client.pipeline(), 0, BatchSize::default());
    saved.tenant.for_each_record(|table, key, record| -> Result<()> {
        pipeline.select(Table::new(table.number()));
        add(&mut pipeline, key, record)?;
        records += 1;
        if unsent.add(key, record) {
            mem::replace(&mut pipeline, client.pipeline()).run_by_node()?.check()?;
            unsent = BatchSize::default();
            bar.set_position(records);
        }
        Ok(())
    })?;
    pipeline.run_by_node()?.check()?;
    Ok(records)
}
