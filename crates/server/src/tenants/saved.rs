//! Tenants and their tokens' hashes as records in the store's reserved space.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tenon_protocol::control::{OPERATOR, Standing};
use tenon_protocol::{Error, ErrorKind, Quotas};
use tenon_runtime::{Reserved, SavedExtension, saved_extensions, store_error, sweep_extensions};
use tenon_store::{Store, Table, Tenant, TenantId};

/// A token is 192 random bits, so a fast hash is enough, and comparing hashes gives nothing away.
pub type TokenHash = [u8; 32];

/// A tenant, as a server's store holds it.
#[derive(Clone, Debug)]
pub struct SavedTenant {
    /// Its name.
    pub name: String,
    /// The SHA-256 of its token.
    pub token_hash: [u8; 32],
    /// The quotas that the operator has set.
    pub quotas: Quotas,
    /// Whether it is suspended, and which of its extensions are disabled.
    pub standing: Standing,
    /// Whether it may lie on several nodes.
    pub is_spread: bool,
    /// Its records.
    pub tenant: Tenant,
    /// Its extensions, by name.
    pub extensions: Vec<SavedExtension>,
}

/// The tenants in a server's store, by name, without the operator. It loads no code.
pub fn saved_tenants(store: &Store) -> Result<Vec<SavedTenant>, Error> {
    let mut tenants = Vec::new();
    for (name, record) in TenantRecord::all(store)? {
        // A running server may have deleted it since.
        if let Some(tenant) = store.tenant(record.id()).filter(|_| name != OPERATOR) {
            let extensions = saved_extensions(store, tenant.id())?;
            let TenantRecord { token_hash, quotas, standing, .. } = record;
            let is_spread = tenant.is_spread();
            tenants.push(SavedTenant {
                name,
                token_hash,
                quotas,
                standing,
                is_spread,
                tenant,
                extensions,
            });
        }
    }
    Ok(tenants)
}

/// What a name stands for. The operator has one too, with [`TenantId::RESERVED`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantRecord {
    id: u32,
    pub token_hash: TokenHash,
    pub quotas: Quotas,
    pub standing: Standing,
    pub grace: Option<Grace>,
}

/// The token before a tenant's present one, and the Unix time until which it holds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grace {
    pub token_hash: TokenHash,
    pub until_ms: u64,
}

impl Reserved for TenantRecord {
    const TABLE: Table = Table::new(1);
    const FORMAT: u8 = 2;
}

impl TenantRecord {
    pub fn new(TenantId(id): TenantId, token_hash: TokenHash, quotas: Quotas) -> Self {
        Self { id, token_hash, quotas, standing: Standing::default(), grace: None }
    }

    pub fn id(&self) -> TenantId {
        TenantId(self.id)
    }

    pub fn all(store: &Store) -> Result<BTreeMap<String, Self>, Error> {
        let records = store.reserved().iter(Self::TABLE).map(|record| {
            let (name, value) = record.map_err(store_error)?;
            let name = String::from_utf8(name).map_err(|_| {
                Error::new(ErrorKind::Unavailable, "a tenant's name is malformed; restore a backup")
            })?;
            Ok((name, Self::decode(&value)?))
        });
        records.collect()
    }

    pub fn save(&self, store: &Store, name: &str) -> Result<(), Error> {
        store.reserved().put(Self::TABLE, name, self.encode()).map(drop).map_err(store_error)
    }

    pub fn delete(store: &Store, name: &str) -> Result<(), Error> {
        store.reserved().delete(Self::TABLE, name).map(drop).map_err(store_error)
    }
}

/// Removes what a crash left of tenants that were being created or deleted: those with no record.
pub fn sweep(store: &Store, records: &BTreeMap<String, TenantRecord>) -> Result<(), Error> {
    let named: BTreeSet<_> = records.values().map(TenantRecord::id).collect();
    for id in store.tenant_ids().into_iter().filter(|id| !named.contains(id)) {
        store.remove_tenant(id).map_err(store_error)?;
        tracing::info!(id = id.0, "removed a tenant that was half created or half deleted");
    }
    sweep_extensions(store)
}
