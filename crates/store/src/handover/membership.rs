//! What a cluster asks of a member's store besides records: who it is, how durable it is, and which
//! objects of the shared tier it needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::disk::Disk;
use crate::log::journal::Journal;
use crate::log::manifest::{Event, Number, Object};
use crate::memory::Sharing;
use crate::store::recover;
use crate::{Error, Options, Result, Store, Tenant, TenantId};

/// A store as a member of a cluster. A program that only embeds one has no use for it.
#[derive(Clone, Copy, Debug)]
pub struct Membership<'s> {
    pub(crate) store: &'s Store,
}

impl Store {
    /// The [`engine`](crate::engine)'s way to all that only a cluster needs.
    #[inline]
    pub fn membership(&self) -> Membership<'_> {
        Membership { store: self }
    }
}

/// Opens what a [`Replica`](crate::engine::Replica) has, to read it. It writes nothing, and all
/// its records stay cold.
pub fn open_replica(disk: Arc<dyn Disk>, options: &Options) -> Result<Store> {
    let (journal, findings) = Journal::read(&*disk)?;
    findings.damage.map_or(Ok(()), Err)?;
    let (core, log) = recover(disk, &journal, &options.clone().sharing(Sharing::Private), Err)?;
    log.durable.raise_to(u64::MAX);
    log.refuse_writes(Error::Closed);
    *core.obsolete.lock() = journal.manifest.obsolete;
    Ok(Store::over(core, None))
}

impl Membership<'_> {
    /// A random number that names the store for good.
    pub fn store_id(&self) -> u64 {
        self.store.core.store_id
    }

    /// The key of its hashes, which the members of a cluster share.
    pub fn secret(&self) -> [u8; 16] {
        self.store.core.secret
    }

    /// Whether no record has ever reached its disk.
    pub fn is_blank(&self) -> bool {
        self.store.core.heap.log.as_ref().is_none_or(|log| log.homes.lock().1 == Number(0))
    }

    /// The id that the next tenant would get.
    pub fn next_tenant_id(&self) -> TenantId {
        TenantId(*self.store.core.next_tenant.lock())
    }

    /// The tenant with this id, which is added if need be. It is durable with its first record.
    pub fn ensure_tenant(&self, id: TenantId, is_spread: bool) -> Result<Tenant> {
        self.store.tenant(id).map_or_else(
            || Ok(self.store.handle(self.store.core.create_space(Some(id), is_spread)?)),
            Ok,
        )
    }

    /// The epoch of what is committed now.
    pub fn epoch(&self) -> u64 {
        self.store.core.heap.epoch()
    }

    /// As [`poll_released`](Tenant::poll_released), but whatever the [`Durability`](crate::Durability).
    pub fn poll_durable(&self, epoch: u64, waker: &Waker) -> Poll<Result<()>> {
        self.store
            .core
            .heap
            .log
            .as_ref()
            .map_or(Poll::Ready(Ok(())), |log| log.poll_durable(epoch, waker))
    }

    /// Fails once nothing more can become durable.
    pub fn check_not_failed(&self) -> Result<()> {
        self.store.core.heap.log.as_ref().map_or(Ok(()), |log| log.check_not_failed())
    }

    /// Fails all that waits to be durable, and takes no more writes.
    pub fn abandon(&self, reason: &str) {
        self.store.core.heap.log.iter().for_each(|log| log.stop(&Error::Io(reason.into())));
    }

    /// The objects of the shared tier that it has or may come to have. None while a snapshot may need
    /// more. One that is missing is unlisted for good once the present epoch is durable.
    pub fn listed_objects(&self) -> Option<BTreeSet<Object>> {
        let Some(log) = self.store.core.heap.log.as_ref().filter(|log| log.sources.tier.is_some())
        else {
            return Some(BTreeSet::new());
        };
        let listed = log
            .homes
            .lock()
            .0
            .values()
            .map(|home| log.sources.object(home.number, home.origin))
            .collect();
        self.store
            .opened
            .as_ref()
            .is_none_or(|it| it.upkeep.flusher.lock().snapshots == 0)
            .then_some(listed)
    }

    /// Up to `limit` objects that it no longer lists, once the present epoch is durable. A member deletes
    /// none by itself, since another may have borrowed it.
    pub fn obsolete_objects(&self, limit: usize) -> Vec<Object> {
        let first = |all: &BTreeSet<Object>| all.iter().copied().take(limit).collect();
        match &self.store.opened {
            Some(opened) => first(&opened.upkeep.flusher.lock().journal.manifest.obsolete),
            None => first(&self.store.core.obsolete.lock()),
        }
    }

    /// Makes it this store's job to see to objects of a store that is gone.
    pub fn inherit_objects(&self, objects: impl IntoIterator<Item = Object>) {
        objects.into_iter().for_each(|object| self.store.core.note(Event::Obsolete(object)));
    }

    /// Forgets an obsolete object, and first deletes it unless another store `is_listing` it.
    pub fn release_object(&self, object: Object, is_listing: bool) -> Result<()> {
        if let Some(log) = self.store.core.heap.log.as_ref().filter(|_| !is_listing) {
            log.sources.delete(object)?;
        }
        self.store.core.note(Event::Deleted(object));
        Ok(())
    }
}
