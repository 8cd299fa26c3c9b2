//! The nodes that a client knows of, and its one connection to each, which all its sign-ins share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenon_protocol::control::Command;

use super::map::Edition;
use crate::connection::{Channel, Connection, Endpoint, Site};
use crate::{Result, Routes};

pub(super) struct Nodes {
    /// The one in the URL, which the cluster may list under another address.
    pub first: Endpoint,
    pub site: Arc<Site>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    edition: Edition,
    /// The cluster's nodes, from a place of this client's own, so that clients ask different ones.
    addresses: Vec<String>,
    connections: HashMap<String, Weak<Connection>>,
}

impl Nodes {
    pub fn new(first: Endpoint, site: Arc<Site>, connection: &Arc<Connection>) -> Self {
        let connections = [(first.address.clone(), Arc::downgrade(connection))].into();
        Self { first, site, state: Mutex::new(State { connections, ..State::default() }) }
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.site.is_cluster.initialized()
    }

    /// Takes the list of nodes from routes, unless a later list is known.
    pub fn learn(&self, routes: &Routes) {
        let mut state = self.state.lock();
        if state.edition.is_before(routes) {
            state.edition = Edition::of(routes);
            state.addresses = routes.nodes.iter().map(|node| node.address.clone()).collect();
            state.addresses.rotate_left(fastrand::usize(..=routes.nodes.len()));
            state.connections.retain(|_, connection| connection.strong_count() > 0);
            _ = self.site.is_cluster.set(());
        }
    }

    pub fn lists(&self, address: &str) -> bool {
        self.state.lock().addresses.iter().any(|listed| listed == address)
    }

    /// Adds a session to the connection to a node, which is made if there is none.
    pub fn join(&self, address: &str, sign_in: Command) -> Result<Channel> {
        let connections = &mut self.state.lock().connections;
        if let Some(connection) = connections.get(address).and_then(Weak::upgrade) {
            return connection.join(sign_in);
        }
        let channel =
            Connection::further(self.first.for_node(address)?, self.site.clone(), sign_in)?;
        connections.insert(address.to_owned(), Arc::downgrade(&channel.connection));
        Ok(channel)
    }

    /// One of the first `among` nodes that are not known to be in trouble, other than `except`.
    pub fn pick(&self, except: &str, among: usize) -> Option<String> {
        let State { addresses, connections, .. } = &*self.state.lock();
        let is_fit = |address: &&String| {
            let connection = connections.get(*address).and_then(Weak::upgrade);
            *address != except && connection.is_none_or(|it| !it.is_in_trouble())
        };
        let unlisted = Some(&self.first.address).filter(|first| !addresses.contains(first));
        let fit: Vec<_> = addresses.iter().chain(unlisted).filter(is_fit).take(among).collect();
        fastrand::choice(fit).cloned()
    }
}
