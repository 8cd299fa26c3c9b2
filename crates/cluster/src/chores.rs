//! The changes that a node makes to the map when it sees that others have gone, or that it is to go.

use crate::error::{Error, Result};
use crate::{Map, Member, Node, StoreId};

impl Node {
    pub(crate) async fn do_chores(&self) {
        // When a whole cluster starts, the others get as long as a lease to come back.
        self.world.sleep(self.settings.lease).await;
        loop {
            let map = self.latest.get();
            for (store, member) in &map.members {
                // Whatever fails is still due the next time.
                _ = self.do_chore(&map, *store, member).await;
            }
            self.within(self.settings.lease / 4, self.latest.after(&map)).await;
        }
    }

    async fn do_chore(&self, map: &Map, store: StoreId, member: &Member) -> Result<()> {
        let name = &self.settings.card.name;
        let is_heir = |member: &Member| {
            member.backup.as_ref().is_some_and(|it| it.is_whole && it.node == *name)
        };
        if store == self.id {
            if member.is_draining && owns_any(map, store) {
                self.change_if(store, |member| member.is_draining, |map| map.disown(store)).await?;
            }
        } else if member.is_lapsed && is_heir(member) && self.has_copy(store) {
            self.change_if(
                store,
                |member| member.is_lapsed && is_heir(member),
                |map| map.take_over(store),
            )
            .await?;
            tracing::warn!(node = member.card.name, "took over a node whose lease has ended");
        } else if member.is_lapsed && !map.is_durable && self.is_first(map) {
            self.change_if(store, |member| member.is_lapsed, |map| map.forget(store)).await?;
            tracing::warn!(
                node = member.card.name,
                "a node's lease has ended, and its records are lost"
            );
        } else if member.host.as_ref() == Some(name) && !map.needs(store) {
            self.bury(store).await?;
        }
        Ok(())
    }

    /// Takes a store out of the map that was taken over, and of which all has been moved.
    async fn bury(&self, store: StoreId) -> Result<()> {
        if let Some(copy) = self.store_of(store) {
            let listed = copy.membership().listed_objects().unwrap_or_default();
            self.store.membership().inherit_objects(
                listed.into_iter().chain(copy.membership().obsolete_objects(usize::MAX)),
            );
            // This thread may be needed to take over the very node that the store is waiting for.
            self.within(self.patience(), self.durable())
                .await
                .ok_or_else(|| Error::peer("the backup is slow"))??;
        } else if self.has_copy(store) {
            return Ok(());
        }
        self.change_if(store, |member| member.host.is_some(), |map| map.forget(store)).await
    }

    async fn change_if(
        &self,
        store: StoreId,
        is_due: impl Fn(&Member) -> bool,
        edit: impl Fn(&mut Map) -> Result<()>,
    ) -> Result<()> {
        self.change(|map| match map.members.get(&store).is_some_and(&is_due) {
            true => edit(map),
            false => Err(Error::Refused("it is no longer due".into())),
        })
        .await
    }

    /// For what one node is enough to do.
    fn is_first(&self, map: &Map) -> bool {
        map.nodes().find(|(_, member)| member.is_live()).is_some_and(|(store, _)| store == self.id)
    }
}

fn owns_any(map: &Map, store: StoreId) -> bool {
    map.catalog.owner == store || map.holdings().any(|(_, holding)| holding.owner == store)
}
