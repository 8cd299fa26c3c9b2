//! Deletes the objects of the shared tier that no store lists.
//!
//! A store comes to list another's object only in a move. So if no move is under way, none begins
//! while every store is asked, and none of them lists an object, then none ever will: it may be deleted
//! at any later time, also by a node that has been paused and taken over since.

use std::collections::BTreeSet;

use tenon_store::engine::Object;

use crate::error::{Error, Result};
use crate::message::{Request, reply};
use crate::{Map, Message, Node, Priority, StoreId};

/// How many objects one round deals with.
const OBJECTS: usize = 4096;

impl Node {
    pub(crate) async fn sweep_tier(&self) {
        loop {
            if self.sweep().await != Ok(OBJECTS) {
                self.world.sleep(self.settings.lease).await;
            }
        }
    }

    /// Returns how many objects it has dealt with.
    async fn sweep(&self) -> Result<usize> {
        let objects = self.objects_to_sweep().unwrap_or_default();
        if objects.is_empty() {
            return Ok(0);
        }
        let (before, mut listed) = (self.read_map().await?, BTreeSet::new());
        for store in before.members.keys().copied() {
            let request = (Request::Lists { store, objects: objects.clone() }, Vec::new());
            listed.extend(
                self.ask::<Vec<Object>>((store, Priority::Bulk), request, 2 * self.patience())
                    .await?
                    .0,
            );
        }
        if !is_still(&before) || self.read_map().await?.moved_at != before.moved_at {
            return Ok(0);
        }
        // One that is listed is left to the last store that frees it.
        objects.iter().try_for_each(|object| {
            self.store.membership().release_object(*object, listed.contains(object))
        })?;
        self.durable().await.map(|()| objects.len())
    }

    /// One that the store has borrowed too must wait: if it were freed during a round, that round would
    /// forget it for good.
    fn objects_to_sweep(&self) -> Option<Vec<Object>> {
        let obsolete = self.store.membership().obsolete_objects(usize::MAX);
        let is_due = !obsolete.is_empty() && is_still(&self.latest.get());
        let listed = is_due.then(|| self.store.membership().listed_objects())??;
        Some(obsolete.into_iter().filter(|it| !listed.contains(it)).take(OBJECTS).collect())
    }

    pub(crate) async fn say_listed(
        &self,
        store: StoreId,
        mut objects: Vec<Object>,
    ) -> Result<Message> {
        let listed = (store == self.id).then(|| self.store.membership().listed_objects()).flatten();
        let listed = listed.ok_or_else(|| Error::peer("it cannot tell now"))?;
        objects.retain(|object| listed.contains(object));
        // By then its backup lists no more either.
        self.within(self.patience(), self.durable())
            .await
            .ok_or_else(|| Error::peer("its backup is slow"))??;
        Ok(reply(objects, Vec::new()))
    }
}

fn is_still(map: &Map) -> bool {
    map.holdings().all(|(_, holding)| !holding.is_moving())
        && map.members.values().all(|member| member.host.is_none())
}
