//! The door's connections, as their commands and `CLIENT LIST` see them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use tenon_cluster::Node;

use super::settings::Settings;
use super::watched::Watched;
use crate::Durability;
use crate::control::Queues;

/// What all its connections share.
pub struct Door {
    pub durability: Durability,
    pub started: Instant,
    pub queues: Arc<Queues>,
    pub node: Option<Node>,
    last_id: AtomicU64,
    /// Those that have signed in, under their tenant's id and their own.
    clients: Mutex<BTreeMap<(u32, u64), Arc<Client>>>,
}

impl Door {
    pub fn new(durability: Durability, queues: Arc<Queues>, node: Option<Node>) -> Arc<Self> {
        let (last_id, clients) = Default::default();
        Arc::new(Self { durability, started: Instant::now(), queues, node, last_id, clients })
    }

    pub fn mode(&self) -> &'static str {
        if self.node.is_some() { "cluster" } else { "standalone" }
    }

    /// By id.
    pub fn clients_of(&self, tenant_id: u32) -> Vec<Arc<Client>> {
        let clients = self.clients.lock();
        clients.range((tenant_id, 0)..=(tenant_id, u64::MAX)).map(|(_, it)| it.clone()).collect()
    }
}

/// One connection. Its commands run one at a time, so only `CLIENT LIST` contends for its locks.
pub struct Client {
    pub door: Arc<Door>,
    pub id: u64,
    pub connected: Instant,
    /// Its own, and the server's.
    pub addresses: Option<[SocketAddr; 2]>,
    pub settings: Mutex<Settings>,
    pub watched: Mutex<Watched>,
}

impl Client {
    pub fn new(door: &Arc<Door>, addresses: Option<[SocketAddr; 2]>) -> Arc<Self> {
        let (connected, (settings, watched)) = (Instant::now(), Default::default());
        // A count would tell a tenant how many connections the others make.
        door.last_id.fetch_max((connected - door.started).as_micros() as u64, Relaxed);
        let id = door.last_id.fetch_add(1, Relaxed) + 1;
        Arc::new(Self { door: door.clone(), id, connected, addresses, settings, watched })
    }
}

/// A connection's place among its tenant's. Dropping it gives that up.
pub struct Enrolment(Arc<Door>, (u32, u64));

impl Enrolment {
    pub fn new(client: &Arc<Client>, tenant_id: u32) -> Self {
        client.door.clients.lock().insert((tenant_id, client.id), client.clone());
        Self(client.door.clone(), (tenant_id, client.id))
    }

    pub fn tenant_id(&self) -> u32 {
        self.1.0
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.0.clients.lock().remove(&self.1);
    }
}
