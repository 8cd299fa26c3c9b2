//! Makes and removes the spaces of tenants' records. In a cluster the map does that, on every node.

use std::collections::BTreeSet;

use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::store_error;
use tenon_store::{Tenant, TenantId};

use super::Tenants;
use super::saved::TenantRecord;
use crate::cluster::Cluster;

impl Tenants {
    pub(super) fn add_space(&self, is_spread: bool) -> Result<Tenant, Error> {
        let Some(cluster) = &self.cluster else {
            return self.store.add_tenant(is_spread).map_err(store_error);
        };
        // Whatever became of it, there is no tenant until there is a record.
        let (id, _) = cluster.change(|map| map.add_tenant(is_spread)).map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot place the tenant: {cause}"))
        })?;
        self.store.tenant(id).ok_or_else(|| store_error(tenon_store::Error::TenantRemoved))
    }

    /// In a cluster that is left to [`sweep_placements`](Self::sweep_placements).
    pub(super) fn remove_space(&self, id: TenantId) -> Result<(), Error> {
        match self.cluster {
            Some(_) => Ok(()),
            None => self.store.remove_tenant(id).map_err(store_error),
        }
    }

    /// Takes the tenants that have no record out of the map: deleted ones, and half created ones.
    /// The caller must be sure of owning the catalog throughout.
    pub fn sweep_placements(&self, cluster: &Cluster) -> Result<(), Error> {
        // So no tenant is between its placement and its record.
        let _changing = self.changing.lock();
        let mut orphans: BTreeSet<_> = cluster.node.map().tenants.keys().copied().collect();
        orphans.remove(&TenantId::DEFAULT);
        self.members.read().values().for_each(|member| _ = orphans.remove(&member.record.id()));
        if orphans.is_empty() {
            return Ok(());
        }
        // A commit that has failed may have left a record all the same.
        TenantRecord::all(&self.store)?
            .values()
            .for_each(|record| _ = orphans.remove(&record.id()));
        cluster.await_durable(&self.store)?;
        let remove = |map: &mut tenon_cluster::Map| {
            orphans.iter().for_each(|id| map.remove_tenant(*id));
            Ok(())
        };
        if orphans.is_empty() { Ok(()) } else { cluster.change(remove).map(drop) }
    }
}
