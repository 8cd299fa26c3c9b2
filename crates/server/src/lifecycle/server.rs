//! A running server, as its owner holds it.

use std::net::SocketAddr;
use std::sync::Arc;

use tenon_protocol::Url;

use super::running::Running;
use super::supervisor::Supervisor;
use super::tls::Certificates;
use crate::cluster::{Latch, block_on};
use crate::{Bound, Config, StartError};

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does, but only logs a failure.
pub struct Server {
    pub(super) address: SocketAddr,
    pub(super) resp_address: Option<SocketAddr>,
    pub(super) udp_address: Option<SocketAddr>,
    pub(super) metrics_address: Option<SocketAddr>,
    pub(super) admin_url: Url,
    pub(super) default_url: Url,
    pub(super) certificates: Option<Arc<Certificates>>,
    pub(super) life: Option<Life>,
}

pub(super) enum Life {
    Alone(Running),
    Node(Supervisor),
}

impl Life {
    fn stop(self) -> Result<(), tenon_store::Error> {
        match self {
            Self::Alone(running) => running.stop(),
            Self::Node(supervisor) => supervisor.stop(),
        }
    }
}

/// Says, from any thread, that a server is to stop. Its owner still has to [`stop`](Server::stop) it.
#[derive(Clone, Debug)]
pub struct Stopper(pub(super) Latch);

impl Stopper {
    /// Ends a node's wait for its cluster with [`StartError::Stopped`], and has a node that serves
    /// begin to stop.
    pub fn stop(&self) {
        self.0.set();
    }

    /// Returns after [`stop`](Self::stop), or when a node that was taken over has failed to join again.
    pub fn wait(&self) {
        block_on(self.0.wait());
    }
}

impl Server {
    /// Starts a server, which takes requests as soon as this returns. A node waits for its cluster.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Bound::new(config)?.start()
    }

    /// Answers the requests that it has received, and closes the store. After an error, the next
    /// start recovers the store as it would after a crash.
    pub fn stop(mut self) -> Result<(), tenon_store::Error> {
        self.life.take().map_or(Ok(()), Life::stop)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address on which it speaks Redis's protocol, if it does.
    pub fn resp_address(&self) -> Option<SocketAddr> {
        self.resp_address
    }

    /// The address on which it takes datagrams, if it does.
    pub fn udp_address(&self) -> Option<SocketAddr> {
        self.udp_address
    }

    /// The address on which it serves metrics and health checks, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Reads the certificate and the key again, for the connections that come from now on. After an
    /// error the old ones stay. It fails on a server that has no TLS.
    pub fn reload_certificates(&self) -> Result<(), tenon_protocol::Error> {
        Certificates::reload_any(self.certificates.as_deref())
    }

    /// The operator's URL, as `admin.url` had it at the start. In a cluster its token is empty if no
    /// node had the file.
    pub fn admin_url(&self) -> &Url {
        &self.admin_url
    }

    /// The URL of the tenant `default`, as it was at the start.
    pub fn default_url(&self) -> &Url {
        &self.default_url
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(Err(cause)) = self.life.take().map(Life::stop) {
            tracing::error!(%cause, "cannot close the store");
        }
    }
}
