//! Keeps the copies of other stores, and opens one for reading when its store is taken over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_store::Store;
use tenon_store::engine::{Disk, Replica, Waybill, open_replica};

use crate::error::{Error, Result};
use crate::message::{Session, reply};
use crate::{Map, Member, Message, Node, StoreId};

pub struct Replicas {
    /// An earlier process may have made promises until then.
    started_at: Duration,
    copies: Mutex<BTreeMap<StoreId, Arc<Mutex<Copy>>>>,
    hosted: Mutex<BTreeMap<StoreId, Store>>,
}

#[derive(Default)]
struct Copy {
    disk: Option<Arc<dyn Disk>>,
    replica: Option<Replica>,
    /// With how many of its parcels have been taken.
    session: Option<(Session, u64)>,
    promised_at: Duration,
}

impl Replicas {
    pub fn new(started_at: Duration) -> Self {
        Self { started_at, copies: Mutex::default(), hosted: Mutex::default() }
    }

    pub fn hosted(&self, store: StoreId) -> Option<Store> {
        self.hosted.lock().get(&store).cloned()
    }

    fn copy(&self, store: StoreId) -> Arc<Mutex<Copy>> {
        self.copies.lock().entry(store).or_default().clone()
    }
}

impl Copy {
    /// None if its file holds no whole state, and no primary has begun another.
    fn replica(&mut self, node: &Node, store: StoreId) -> Result<Option<&mut Replica>> {
        if self.replica.is_none() {
            self.replica = Replica::open(self.disk(node, store)?, &node.settings.options)?;
        }
        Ok(self.replica.as_mut())
    }

    fn disk(&mut self, node: &Node, store: StoreId) -> Result<Arc<dyn Disk>> {
        let disk = self.disk.take().map_or_else(|| node.shelf.open(store), Ok)?;
        Ok(self.disk.insert(disk).clone())
    }
}

impl Node {
    pub(crate) async fn greet_primary(&self, primary: StoreId, revision: u64) -> Result<Message> {
        if self.latest.get().revision < revision {
            self.read_map().await?;
        }
        let (copy, session) = (self.replicas.copy(primary), Session(self.world.random()));
        let mut copy = copy.lock();
        self.check_is_backup(primary)?;
        // A store that never had a record may join again after it was taken over.
        self.replicas.hosted.lock().remove(&primary);
        let inventory = match copy.replica(self, primary)? {
            Some(replica) => replica.take_stock(),
            None => {
                let begun = Replica::begin(copy.disk(self, primary)?, &self.settings.options)?;
                copy.replica.insert(begun).take_stock()
            }
        };
        copy.session = Some((session, 0));
        Ok(reply((session, inventory), Vec::new()))
    }

    pub(crate) fn take_parcel(
        &self,
        primary: StoreId,
        (session, count): (Session, u64),
        waybill: Waybill,
        bytes: &[u8],
    ) -> Result<Message> {
        let copy = self.replicas.copy(primary);
        let mut copy = copy.lock();
        // This is the fence: whoever opens the copy has seen the takeover, and takes this lock after.
        self.check_is_backup(primary)?;
        let taken = copy.session.filter(|(open, taken)| *open == session && count <= taken + 1);
        let (_, taken) = taken
            .ok_or_else(|| Error::peer("the backup has restarted, or has been greeted since"))?;
        copy.promised_at = self.world.now();
        if count > taken {
            let outcome =
                copy.replica.as_mut().expect("a session has a replica").take(waybill, bytes);
            outcome.inspect_err(|_| (copy.replica, copy.session) = (None, None))?;
            copy.session = Some((session, count));
        }
        Ok(reply((), Vec::new()))
    }

    /// Whether it has a state of `store` to take over with.
    pub(crate) fn has_copy(&self, store: StoreId) -> bool {
        self.shelf.list().contains(&store)
            && self
                .replicas
                .copy(store)
                .lock()
                .replica(self, store)
                .is_ok_and(|it| it.is_some_and(|replica| replica.has_state()))
    }

    /// Opens the copies of the stores that it has taken over, and deletes those that nobody needs.
    pub(crate) async fn host_copies(&self) {
        let mut map = self.latest.get();
        loop {
            let is_due = |(id, it): &(&StoreId, &Member)| {
                it.host.as_ref() == Some(&self.settings.card.name)
                    && self.replicas.hosted(**id).is_none()
            };
            for (store, member) in map.members.iter().filter(is_due) {
                if let Err(cause) = self.host(*store, member).await {
                    tracing::error!(node = member.card.name, %cause, "cannot open the copy of a node that was taken over");
                }
            }
            self.shelf.list().into_iter().for_each(|store| self.delete_unless_wanted(store));
            self.within(self.settings.lease * 8, self.latest.after(&map)).await;
            map = self.latest.get();
        }
    }

    async fn host(&self, store: StoreId, member: &Member) -> Result<()> {
        self.has_copy(store)
            .then_some(())
            .ok_or_else(|| Error::Refused("this data folder does not have it".into()))?;
        let (disk, promised_at) = {
            let copy = self.replicas.copy(store);
            let mut copy = copy.lock();
            (copy.disk(self, store)?, copy.promised_at.max(self.replicas.started_at))
        };
        let opened = open_replica(disk, &self.settings.options)?;
        // Until then the old node may answer reads.
        self.world.sleep((promised_at + member.lease_time).saturating_sub(self.world.now())).await;
        self.replicas.hosted.lock().insert(store, opened);
        Ok(())
    }

    fn delete_unless_wanted(&self, store: StoreId) {
        let copy = self.replicas.copy(store);
        let mut copy = copy.lock();
        // An old copy is better than none, until its store has a whole one elsewhere or is gone.
        let is_wanted = |map: &Map| {
            let has_other = |member: &Member| member.backup.as_ref().is_some_and(|it| it.is_whole);
            map.members
                .get(&store)
                .is_some_and(|member| self.is_backup_of(member) || !has_other(member))
        };
        if !is_wanted(&self.latest.get()) {
            *copy = Copy::default();
            self.replicas.hosted.lock().remove(&store);
            if let Err(cause) = self.shelf.remove(store) {
                tracing::warn!(%cause, "cannot delete a copy that is no longer needed");
            }
        }
    }

    fn is_backup_of(&self, member: &Member) -> bool {
        let named = member.backup.iter().map(|backup| &backup.node).chain(&member.next_backup);
        named.into_iter().any(|name| *name == self.settings.card.name)
    }

    fn check_is_backup(&self, primary: StoreId) -> Result<()> {
        let map = self.latest.get();
        let is_backup = map.members.get(&primary).is_some_and(|member| self.is_backup_of(member));
        is_backup.then_some(()).ok_or_else(|| Error::peer("it is not the store's backup"))
    }
}
