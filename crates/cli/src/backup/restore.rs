//! `tenon restore`: unpacks a backup as a store, which becomes a data folder or is read into a
//! running server.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tenon_bench::Interrupt;
use tenon_server::{STORE_FOLDER, SavedTenant};
use tenon_store::{Durability, Expiry, Options, Store, TenantId, Tier};

use super::parts::{self, Part};
use super::refill::Refill;
use crate::new_folder;
use crate::output::{self, progress};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Restore {
    /// The folder, or the s3://, az:// or gs:// URL, that `tenon backup` wrote
    source: String,
    /// Restore all of it into this new data folder, with no server
    #[arg(long, value_name = "DIR", conflicts_with_all = ["tenant", "new_name"])]
    data: Option<PathBuf>,
    /// Restore only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Give the tenant this name and a new token, and print its URL
    #[arg(long = "as", value_name = "NEW", requires = "tenant")]
    new_name: Option<String>,
    /// The memory for reading the backup, which its index must fit
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = crate::text::parse_size)]
    memory: u64,
}

impl Restore {
    pub fn run(self, target: &Target) -> Result<()> {
        let tier = tenon_tier::open(&self.source)?;
        ensure!(
            super::is_in(&*tier)?,
            "{} holds no backup, or one that was not finished",
            tier.describe("")
        );
        let source = Source { tier, interrupt: Interrupt::watch()?, memory_bytes: self.memory };
        let Some(data) = &self.data else { return self.fill_server(&source, target) };
        new_folder::make(data, |store| source.unpack(store))?;
        output::note(format_args!("restored; run `tenon serve --data {}`", data.display()));
        Ok(())
    }

    fn fill_server(&self, source: &Source, target: &Target) -> Result<()> {
        let refill = Refill::new(target.operator()?, &source.interrupt)?;
        if let Some(name) = self.new_name.as_ref().or(self.tenant.as_ref()) {
            refill.check_vacant(&[name])?;
        }
        let scratch = scratch()?;
        let folder = scratch.path().join(STORE_FOLDER);
        source.unpack(&folder)?;
        let store = Store::open(Options::default().folder(&folder).memory_bytes(self.memory))
            .context("cannot read the backup")?;

        let tenants = self.choose(tenon_server::saved_tenants(&store)?)?;
        let names: Vec<_> =
            tenants.iter().map(|saved| self.new_name.as_ref().unwrap_or(&saved.name)).collect();
        refill.check_vacant(&names)?;
        tenants.iter().zip(names).try_for_each(|(saved, name)| refill.restore(saved, name))
    }

    fn choose(&self, mut tenants: Vec<SavedTenant>) -> Result<Vec<SavedTenant>> {
        match &self.tenant {
            Some(name) => {
                tenants.retain(|saved| saved.name == *name);
                ensure!(!tenants.is_empty(), "the backup has no tenant {name:?}");
            }
            None => tenants.retain(|saved| !super::refill::is_unused_default(saved)),
        }
        Ok(tenants)
    }
}

/// A backup whose reads fail after Ctrl-C, so that a restore cleans up as after any failure.
#[derive(Debug)]
struct Source {
    tier: Arc<dyn Tier>,
    interrupt: Interrupt,
    memory_bytes: u64,
}

impl Source {
    fn unpack(&self, folder: &Path) -> Result<()> {
        let unpack = || {
            let parts = parts::read_count(self)?;
            self.unpack_part(0, folder)?;
            (1..parts).try_for_each(|part| self.merge_part(part, folder))
        };
        unpack().context("nothing was restored")
    }

    fn unpack_part(&self, part: usize, folder: &Path) -> Result<()> {
        Ok(tenon_store::restore(
            &Part(self, part),
            folder,
            &mut progress::follower("reading the backup"),
        )?)
    }

    /// Puts another node's records into the store in `folder`.
    fn merge_part(&self, part: usize, folder: &Path) -> Result<()> {
        let scratch = scratch()?;
        let unpacked = scratch.path().join(STORE_FOLDER);
        self.unpack_part(part, &unpacked)?;
        let options =
            Options::default().memory_bytes(self.memory_bytes).durability(Durability::Periodic);
        let (from, into) =
            (Store::open(options.clone().folder(unpacked))?, Store::open(options.folder(folder))?);
        for id in [TenantId::DEFAULT].into_iter().chain(from.tenant_ids()) {
            let Some((from, into)) = from.tenant(id).zip(into.tenant(id)) else { continue };
            from.for_each_record(|table, key, record| {
                into.put_expiring(
                    table,
                    key,
                    record,
                    record.expires_at().map_or(Expiry::Never, Expiry::AtMs),
                )?;
                self.interrupt.check()
            })?;
        }
        Ok(into.close()?)
    }
}

fn scratch() -> Result<TempDir> {
    tempfile::Builder::new()
        .prefix("tenon-restore-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR")
}

impl Tier for Source {
    fn put(&self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        self.interrupt.check().map_err(io::Error::other)?;
        self.tier.get(name, range)
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn describe(&self, name: &str) -> String {
        self.tier.describe(name)
    }
}
