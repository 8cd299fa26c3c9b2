//! Keeps a node in its cluster: when its store has been taken over, it joins again with a new one,
//! on the same sockets.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tenon_store::Error;

use super::running::{Listeners, Running, Site, Urls};
use crate::StartError;
use crate::cluster::{Cluster, Latch, Seat, block_on};

pub struct Supervisor {
    stop: Latch,
    thread: JoinHandle<Result<(), Error>>,
}

struct Post {
    site: Site,
    seat: Seat,
    listeners: Listeners,
}

impl Supervisor {
    /// Returns when the node serves.
    pub fn start(site: Site, seat: Seat, listeners: Listeners) -> Result<(Self, Urls), StartError> {
        let (stop, post) = (seat.stop.clone(), Post { site, seat, listeners });
        let (running, cluster, urls) = post.serve()?;
        let own = cluster.clone();
        let thread = thread::Builder::new().name("supervisor".to_owned());
        let thread = thread.spawn(move || post.keep(running, own)).inspect_err(|_| cluster.abort());
        Ok((Self { stop, thread: thread.map_err(StartError::Threads)? }, urls))
    }

    pub fn stop(self) -> Result<(), Error> {
        self.stop.set();
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Post {
    fn serve(&self) -> Result<(Running, Arc<Cluster>, Urls), StartError> {
        let Self { site, seat, listeners } = self;
        loop {
            let (options, monitor) = site.prepare();
            let cluster = seat.join(&options, site.tier.as_deref())?;
            let served = cluster.interruptibly(seat.stop.wait(), || {
                cluster.await_view().then_some(()).ok_or(StartError::Stopped)?;
                let listeners = listeners.try_clone().map_err(StartError::Threads)?;
                site.serve(
                    (cluster.node.store().clone(), Some(cluster.clone())),
                    monitor,
                    listeners,
                )
            });
            let error = match served {
                Ok((running, urls)) => return Ok((running, cluster, urls)),
                Err(error) => error,
            };
            let is_retired = !seat.stop.is_set() && cluster.is_retired();
            cluster.abort();
            match is_retired {
                true => seat.retire(cluster.node.id())?,
                false if seat.stop.is_set() => return Err(StartError::Stopped),
                false => return Err(error),
            }
        }
    }

    fn keep(self, mut running: Running, mut cluster: Arc<Cluster>) -> Result<(), Error> {
        while block_on(self.seat.stop.unless_set(cluster.node.retired())).is_some() {
            // The store was abandoned, so it cannot close cleanly.
            _ = running.stop();
            let store = cluster.node.id();
            drop(cluster);
            (running, cluster, _) = match self.seat.retire(store).and_then(|()| self.serve()) {
                Ok(served) => served,
                Err(StartError::Stopped) => return Ok(()),
                Err(cause) => {
                    self.seat.stop.set();
                    return Err(Error::Io(format!("the node cannot join again: {cause}").into()));
                }
            };
        }
        // So that clients are refused, and do not wait for nobody.
        drop(self.listeners);
        running.stop()
    }
}
