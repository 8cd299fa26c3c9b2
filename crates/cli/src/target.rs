//! Finds the URL that a command signs in with, and connects.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tenon_client::blocking::Client;
use tenon_client::{Options, Url};

use crate::bulk;

/// Where `serve` keeps its files unless told otherwise, and so where other commands look.
pub const DEFAULT_DATA: &str = "./tenon-data";

#[derive(Clone, clap::Args)]
pub struct Target {
    /// For commands that connect: tenon://TENANT:TOKEN@HOST:PORT, or tenons:// for TLS
    /// [default: from ./tenon-data]
    // Parsed later, since clap would quote a bad one, token and all.
    #[arg(long, global = true, env = "TENON_URL", hide_env_values = true, display_order = 100)]
    url: Option<String>,
    /// For tenons://: a PEM file with the server's certificate or its issuer's [default: the
    /// system's roots]
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    #[arg(env = "TENON_TLS_CA", hide_env_values = true)]
    pub tls_ca: Option<PathBuf>,
}

impl Target {
    /// Signs in as a tenant: `default`, unless a URL was given.
    pub fn tenant(&self) -> Result<Client> {
        self.connect(&self.tenant_url()?)
    }

    /// Signs in as the operator, unless another's URL was given.
    pub fn operator(&self) -> Result<Client> {
        self.connect(&self.operator_url()?)
    }

    /// Signs in as [`tenant`](Self::tenant) does, to move many records.
    pub fn bulk_tenant(&self) -> Result<Client> {
        self.connect_with(&self.tenant_url()?, bulk::options())
    }

    pub fn connect(&self, url: &Url) -> Result<Client> {
        self.connect_with(url, Options::default())
    }

    pub fn connect_with(&self, url: &Url, options: Options) -> Result<Client> {
        Ok(Client::connect_with(url, Options { tls_ca: self.tls_ca.clone(), ..options })?)
    }

    pub fn tenant_url(&self) -> Result<Url> {
        self.url_or("default.url")
    }

    pub fn operator_url(&self) -> Result<Url> {
        self.url_or("admin.url")
    }

    /// An empty URL is an error too: it is most often a failed `$(tenon tenant create ...)`, and
    /// falling back would write to the wrong tenant.
    fn url_or(&self, file_name: &str) -> Result<Url> {
        if let Some(url) = &self.url {
            return url.parse().context("cannot use --url or TENON_URL");
        }
        let path = Path::new(DEFAULT_DATA).join(file_name);
        let url = std::fs::read_to_string(&path).map_err(|cause| {
            anyhow::anyhow!(
                "cannot read {}: {cause}; run `tenon serve` in this folder, \
                 or give a URL with --url or TENON_URL",
                path.display()
            )
        })?;
        url.parse().with_context(|| format!("cannot use {}", path.display()))
    }
}
