//! Removes what moves and deleted tenants have left in the store.

use std::sync::Arc;

use crate::atlas::RETRY_PAUSE;
use crate::error::Result;
use crate::{Map, Node};

impl Node {
    pub(crate) async fn tidy_after_moves(&self) {
        let mut map = self.map_where(|_| true).await;
        loop {
            while self.tidy(&map).await.is_err() {
                self.world.sleep(RETRY_PAUSE).await;
                map = self.map();
            }
            map = self.applied.after(&map).await;
        }
    }

    /// Makes the side logs of jobs that have ended early a part of the present epoch, or of earlier ones.
    pub(super) async fn save_orphans(&self) -> Result<()> {
        let first = || self.jobs.lock().orphans.first().cloned();
        while let Some(log) = first() {
            self.save(&log).await?;
            self.jobs.lock().orphans.retain(|other| !Arc::ptr_eq(other, &log));
        }
        Ok(())
    }

    /// The slots cannot come back before the map is told, and it is told only when the drop is durable.
    async fn tidy(&self, map: &Map) -> Result<()> {
        let leftovers = map.parts_where(|holding| holding.leftovers.contains_key(&self.id));
        if !leftovers.is_empty() {
            self.store.membership().drop_strays(&leftovers);
            self.durable().await?;
            let clear = |new: &mut Map| {
                new.clear_leftovers(self.id, &leftovers, map.revision);
                new.revision
            };
            // By an earlier map it would drop them again, while they may be arriving.
            let revision = self.insist(clear).await;
            self.map_where(|map| map.revision >= revision).await;
        }
        let is_deleted =
            |id: &tenon_store::TenantId| id.0 < map.next_tenant && !map.tenants.contains_key(id);
        self.store
            .tenant_ids()
            .into_iter()
            .filter(is_deleted)
            .try_for_each(|id| self.store.remove_tenant(id))?;
        self.save_orphans().await
    }
}
