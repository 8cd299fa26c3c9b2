//! One member of a cluster: what its state machines share, and how they are run.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{or, poll_fn};
use parking_lot::Mutex;
use tenon_store::{Options, Store};
use tokio::sync::{oneshot, watch};

use crate::atlas::Atlas;
use crate::error::{Error, Result};
use crate::lease::Standing;
use crate::migration::{Departures, Jobs};
use crate::replication::Replicas;
use crate::{Card, Map, Member, Priority, Registry, Shelf, StoreId, World, membership};

/// How to run a node.
#[derive(Clone)]
pub struct Settings {
    /// Its name and addresses.
    pub card: Card,
    /// For how long it may be silent before its backup takes over.
    pub lease: Duration,
    /// How many bulk pulls one move runs at once.
    pub pulls: usize,
    /// Those of its store, by which it opens copies of others.
    pub options: Options,
    /// Whether its store has been in a cluster before.
    pub has_joined: bool,
    /// What goes into the map, if it turns out to be the first.
    pub charter: Vec<u8>,
    /// Until when, by the world's clock, rack peers may still read the memory of the store's last run.
    pub last_run_ends: Duration,
}

/// A running member of a cluster. Clones share it. It runs until its [`World`] stops its tasks.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

#[doc(hidden)]
pub struct Shared {
    pub(crate) id: StoreId,
    pub(crate) store: Store,
    pub(crate) settings: Settings,
    pub(crate) world: Arc<dyn World>,
    pub(crate) registry: Arc<dyn Registry>,
    pub(crate) shelf: Arc<dyn Shelf>,
    pub(crate) latest: Atlas,
    /// The map that the store's custody follows. At first its revision is 0.
    pub(crate) applied: Atlas,
    pub(crate) standing: Standing,
    pub(crate) jobs: Mutex<Jobs>,
    pub(crate) departures: Departures,
    pub(crate) replicas: Replicas,
    pub(crate) is_retired: watch::Sender<bool>,
}

impl Deref for Node {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// A task, which ends at its next pause once this is dropped.
pub struct Spawned<T>(oneshot::Receiver<T>);

impl<T> Spawned<T> {
    /// Never ready if the node stops first.
    pub async fn join(self) -> T {
        match self.0.await {
            Ok(value) => value,
            Err(_) => std::future::pending().await,
        }
    }

    pub fn try_join(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl Node {
    /// Founds a cluster with `store`, joins one, or takes up its place in one again. The store was
    /// opened as a [member](Options::member). It serves once it has a [`view`](Self::view), and until
    /// then nothing that is written to it becomes durable.
    pub async fn start(
        store: Store,
        settings: Settings,
        (world, registry, shelf): (Arc<dyn World>, Arc<dyn Registry>, Arc<dyn Shelf>),
    ) -> Result<Self> {
        // With a shorter lease than before, it could otherwise be taken over before that time.
        if let Some(time) = settings.last_run_ends.checked_sub(world.now() + settings.lease) {
            world.sleep(time).await;
        }
        let (map, asked_at) = membership::enter(&store, &settings, &*world, &*registry).await?;
        let node = Self(Arc::new(Shared {
            id: StoreId(store.membership().store_id()),
            standing: Standing::new(asked_at, settings.lease),
            replicas: Replicas::new(world.now()),
            applied: Atlas::new(Arc::new(Map { revision: 0, ..map.clone() })),
            latest: Atlas::new(Arc::new(map)),
            jobs: Mutex::default(),
            departures: Departures::default(),
            is_retired: watch::Sender::new(false),
            store,
            settings,
            world,
            registry,
            shelf,
        }));
        node.run("follower", Priority::Urgent, |node| async move { node.follow().await });
        node.run("lease", Priority::Urgent, |node| async move { node.keep_lease().await });
        node.run("custodian", Priority::Urgent, |node| async move { node.keep_custody().await });
        node.run("janitor", Priority::Bulk, |node| async move { node.tidy_after_moves().await });
        node.run("warden", Priority::Urgent, |node| async move { node.do_chores().await });
        node.run("opener", Priority::Urgent, |node| async move { node.open_when_copied().await });
        if node.store.membership().mirror().is_some() {
            node.run("shipper", Priority::Urgent, |node| async move { node.keep_backup().await });
            node.run("host", Priority::Urgent, |node| async move { node.host_copies().await });
            node.run("sweeper", Priority::Bulk, |node| async move { node.sweep_tier().await });
        }
        Ok(node)
    }

    /// The id of its store.
    pub fn id(&self) -> StoreId {
        self.id
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The map by which it serves.
    pub fn map(&self) -> Arc<Map> {
        self.applied.get()
    }

    /// The latest that it has seen, which it may be yet to follow.
    pub fn latest_map(&self) -> Arc<Map> {
        self.latest.get()
    }

    /// The first such map from now on that passes.
    pub async fn map_where(&self, passes: impl Fn(&Map) -> bool) -> Arc<Map> {
        self.applied.until(|map| map.revision > 0 && passes(map)).await
    }

    /// Its own store, or the copy of one that it has taken over, once that may be read.
    pub fn store_of(&self, id: StoreId) -> Option<Store> {
        if id == self.id { Some(self.store.clone()) } else { self.replicas.hosted(id) }
    }

    /// Ready once the cluster has gone on without its store. It then serves nothing, and has stopped.
    pub async fn retired(&self) {
        _ = self.is_retired.subscribe().wait_for(|is_retired| *is_retired).await;
    }

    pub(crate) fn own_member<'m>(&self, map: &'m Map) -> Result<&'m Member> {
        map.members.get(&self.id).filter(|member| member.host.is_none()).ok_or(Error::Retired)
    }

    /// Until then no record of the store's may change, here or on any node that it gives slots to.
    pub(crate) async fn outwait_last_run(&self) {
        if let Some(time) = self.settings.last_run_ends.checked_sub(self.world.now()) {
            self.world.sleep(time).await;
        }
    }

    /// How long another node may take to answer.
    pub(crate) fn patience(&self) -> Duration {
        self.settings.lease / 2
    }

    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let timeout = async {
            self.world.sleep(time).await;
            None
        };
        or(async { Some(work.await) }, timeout).await
    }

    /// Ready when all that its store has committed or noted is on its disk, and its backup's.
    pub(crate) async fn durable(&self) -> Result<()> {
        let epoch = self.store.membership().epoch();
        Ok(poll_fn(|context| self.store.membership().poll_durable(epoch, context.waker())).await?)
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        name: &'static str,
        priority: Priority,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Spawned<T> {
        let (mut sender, receiver) = oneshot::channel();
        let task = async move {
            let unwanted = async {
                sender.closed().await;
                None
            };
            if let Some(value) = or(unwanted, async { Some(task.await) }).await {
                _ = sender.send(value);
            }
        };
        self.world.spawn(name, priority, Box::pin(task));
        Spawned(receiver)
    }

    /// Runs a task until the node is retired.
    fn run<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        priority: Priority,
        task: impl FnOnce(Self) -> F,
    ) {
        let (node, task) = (self.clone(), task(self.clone()));
        self.world.spawn(name, priority, Box::pin(or(async move { node.retired().await }, task)));
    }
}
