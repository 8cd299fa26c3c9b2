//! The latest map that a node has seen, and its changes to that.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use tokio::sync::watch;

use crate::error::{Error, Result};
use crate::{Map, Node};

/// The longest pause before a change that has met another is tried again.
const CONFLICT_PAUSE: Duration = Duration::from_millis(20);
/// The pause before what has failed is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A map that only moves forward.
pub struct Atlas(watch::Sender<Arc<Map>>);

impl Atlas {
    pub fn new(map: Arc<Map>) -> Self {
        Self(watch::Sender::new(map))
    }

    pub fn get(&self) -> Arc<Map> {
        self.0.borrow().clone()
    }

    /// The first from now on that passes.
    pub async fn until(&self, passes: impl Fn(&Arc<Map>) -> bool) -> Arc<Map> {
        let mut maps = self.0.subscribe();
        maps.wait_for(passes).await.expect("the sender is here").clone()
    }

    /// Any other than `seen`.
    pub async fn after(&self, seen: &Arc<Map>) -> Arc<Map> {
        self.until(|map| !Arc::ptr_eq(map, seen)).await
    }

    pub fn offer(&self, new: Arc<Map>) {
        let age =
            |map: &Map| (map.revision, map.members.values().filter(|it| it.is_lapsed).count());
        self.0.send_if_modified(|old| {
            let is_later = age(&new) > age(old);
            if is_later {
                *old = new;
            }
            is_later
        });
    }
}

impl Node {
    /// The map as the registry has it now.
    pub async fn read_map(&self) -> Result<Arc<Map>> {
        let map = self.registry.read().await.map_err(Error::registry)?;
        self.latest.offer(Arc::new(
            map.filter(|it| it.secret == self.store.membership().secret())
                .ok_or(Error::NoCluster)?,
        ));
        Ok(self.latest.get())
    }

    /// Has `edit` change the map, as one step. It may run many times, and its last result counts.
    /// After [`Error::Registry`] the change may or may not take effect, until another has.
    pub async fn change<T>(&self, edit: impl Fn(&mut Map) -> Result<T>) -> Result<T> {
        let (mut old, mut is_fresh) = (self.latest.get(), false);
        loop {
            self.own_member(&old)?;
            let mut new = Map { revision: old.revision + 1, ..(*old).clone() };
            match edit(&mut new) {
                Err(refusal) if is_fresh => return Err(refusal),
                Err(_) => {}
                Ok(value)
                    if self
                        .registry
                        .replace(Some(&old), &new)
                        .await
                        .map_err(Error::registry)? =>
                {
                    self.latest.offer(Arc::new(new));
                    return Ok(value);
                }
                Ok(_) if is_fresh => {
                    self.world
                        .sleep(CONFLICT_PAUSE * (self.world.random() % 256) as u32 / 256)
                        .await;
                }
                Ok(_) => {}
            }
            (old, is_fresh) = (self.read_map().await?, true);
        }
    }

    /// The same until the registry has taken it, for an edit that may be made twice.
    pub(crate) async fn insist<T>(&self, edit: impl Fn(&mut Map) -> T) -> T {
        loop {
            match self.change(|map| Ok(edit(map))).await {
                Ok(value) => return value,
                Err(Error::Retired) => std::future::pending().await,
                Err(_) => self.world.sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The map that the store's custody follows, once that is at least at `revision`.
    pub async fn catch_up(&self, revision: u64) -> Result<Arc<Map>> {
        if self.latest.get().revision < revision {
            self.read_map().await?;
        }
        let applied = self.applied.until(|map| map.revision >= revision);
        self.within(self.patience(), applied)
            .await
            .ok_or_else(|| Error::peer("the node is behind the map"))
    }

    /// Keeps the latest map current.
    pub(crate) async fn follow(&self) {
        let mut is_failing = false;
        loop {
            let outcome = self.read_map().await;
            match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
                (Err(cause), false) => {
                    tracing::warn!(%cause, "the cluster's map cannot be read or changed")
                }
                (Ok(_), true) => tracing::info!("the cluster's map can be read again"),
                _ => {}
            }
            let pause = self.settings.lease / if is_failing { 16 } else { 1 };
            or(self.registry.changed(), self.world.sleep(pause)).await;
        }
    }
}
