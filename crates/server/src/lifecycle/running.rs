//! The threads that serve one store. A node that is taken over goes on to another.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tenon_dispatch::{Pool, Stats, Wire};
use tenon_protocol::Url;
use tenon_runtime::Runtime;
use tenon_store::{Options, Store, Tier};

use super::data_folder::DataFolder;
use super::plan::Plan;
use crate::cluster::Cluster;
use crate::control::{Control, ControlThreads};
use crate::door::Door;
use crate::monitor::{Exporter, Monitor};
use crate::rack::Rack;
use crate::relay::Relay;
use crate::service::Tenon;
use crate::tenants::{Resources, Tenants};
use crate::{Config, RackConfig, StartError};

/// Those of the operator and of the tenant `default`.
pub type Urls = [Url; 2];

pub struct Listeners {
    pub clients: TcpListener,
    pub resp: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

impl Listeners {
    pub fn try_clone(&self) -> io::Result<Self> {
        let clone = |it: &Option<TcpListener>| it.as_ref().map(TcpListener::try_clone).transpose();
        let (resp, metrics) = (clone(&self.resp)?, clone(&self.metrics)?);
        Ok(Self { clients: self.clients.try_clone()?, resp, metrics })
    }
}

/// What outlasts a store.
pub struct Site {
    config: Config,
    plan: Plan,
    folder: DataFolder,
    pub tier: Option<Arc<dyn Tier>>,
}

impl Site {
    pub fn new(config: Config, plan: Plan, folder: DataFolder) -> Result<Self, StartError> {
        config.rack().map_or(Ok(()), RackConfig::try_out)?;
        let tier = config.shared_tier.as_deref().map(tenon_tier::open).transpose()?;
        Ok(Self { config, plan, folder, tier })
    }

    /// The options of a store, and the monitor that counts for it.
    pub fn prepare(&self) -> (Options, Monitor) {
        let (mut options, mut monitor) =
            (self.plan.options.clone(), Monitor::new(&self.config, self.plan.workers));
        monitor.device = self.plan.device.clone();
        if let Some(tier) = self.tier.clone() {
            options = options.shared_tier(monitor.count_tier(tier), self.config.disk_cache_bytes);
        }
        (options, monitor)
    }

    pub fn start_alone(&self, listeners: Listeners) -> Result<(Running, Urls), StartError> {
        let (options, monitor) = self.prepare();
        self.serve((Store::open(options)?, None), monitor, listeners)
    }

    pub fn serve(
        &self,
        (store, cluster): (Store, Option<Arc<Cluster>>),
        monitor: Monitor,
        Listeners { clients, resp, metrics }: Listeners,
    ) -> Result<(Running, Urls), StartError> {
        let (config, folder, workers) = (&self.config, self.folder.clone(), self.plan.workers);
        let certificates = self.plan.certificates.clone();
        let runtime = match &config.build_cache {
            Some(cache) => Runtime::in_folder(cache),
            None => Runtime::new().unwrap_or_else(|_| Runtime::in_folder(folder.builds())),
        };
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let resources = Resources::new(
            config.whole_memory_bytes(),
            descriptors,
            workers.get(),
            config.slow_call,
        );
        let rack = Rack::open(config, cluster.as_ref(), (&folder, workers))?;
        let tenants =
            Tenants::open((store.clone(), cluster.clone()), runtime.clone(), folder, resources)?;
        let tenants = Arc::new(tenants);
        let relay = cluster.as_ref().map(|cluster| Relay::join(cluster, &tenants)).transpose()?;
        let urls = tenants.urls();
        let stats = Stats::new(workers);
        let control = Arc::new(Control {
            tenants,
            runtime,
            store,
            stats: stats.clone(),
            monitor,
            certificates,
            cluster,
            relay,
            rack,
        });
        let threads = ControlThreads::start(&control, workers).map_err(StartError::Threads)?;
        let service = Tenon::new(
            &control,
            Door::new(
                config.durability,
                threads.queues.clone(),
                control.cluster.as_ref().map(|it| it.node.clone()),
            ),
        );
        let listeners =
            [(clients, Wire::Frames)].into_iter().chain(resp.map(|it| (it, Wire::Stream)));
        let pool = Pool::start(service, listeners.collect(), self.plan.settings.clone(), &stats)
            .map_err(StartError::Threads)?;
        let exporter = metrics.map(|listener| Exporter::start(listener, &control));
        let exporter = exporter.transpose().map_err(StartError::Threads)?;
        Ok((Running { exporter, pool, threads, control }, urls))
    }
}

pub struct Running {
    exporter: Option<Exporter>,
    pool: Pool<Tenon>,
    threads: ControlThreads,
    /// It has the store, and the lock on the data folder.
    control: Arc<Control>,
}

impl Running {
    /// In this order: the workers feed the control threads, and both write to the store.
    pub fn stop(self) -> Result<(), tenon_store::Error> {
        let Self { exporter, pool, threads, control } = self;
        let Some(cluster) = &control.cluster else {
            drop((exporter, pool, threads));
            return control.store.close();
        };
        control.rack.iter().for_each(|rack| rack.shut());
        // The workers bound their own wait. The others may be waiting for the backup.
        cluster.in_time(|| drop(exporter));
        drop(pool);
        control.relay.iter().for_each(Relay::finish_changes);
        cluster.begin_stop();
        cluster.in_time(|| drop(threads));
        cluster.close()
    }
}
