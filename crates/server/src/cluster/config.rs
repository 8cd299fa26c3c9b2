//! How to run a server as a node, and where others then find it.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use tenon_cluster::Card;

use super::JoinError;
use crate::{Config, RackConfig, StartError, TlsFiles};

const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(300);
const NAME_BYTES: RangeInclusive<usize> = 1..=64;

/// How to run a server as a node of a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// The URLs of etcd's endpoints, with commas between. A path is the prefix of the cluster's
    /// keys, which is `/tenon/` by default.
    pub etcd: String,
    /// A PEM file of the roots by which etcd is trusted. The default is the machine's.
    pub etcd_ca: Option<PathBuf>,
    /// The certificate that the node shows to etcd.
    pub etcd_identity: Option<TlsFiles>,
    /// The node's name, which no other has.
    pub node: String,
    /// The address for other nodes. The default is a free port beside the one for clients.
    pub peer_listen: Option<SocketAddr>,
    /// For how long the node may be silent before its backup takes over. The default is 4 s.
    pub lease: Duration,
    /// With this, the node and the others of its rack answer each other's gets.
    pub rack: Option<RackConfig>,
}

impl ClusterConfig {
    /// The defaults, with this etcd and this name.
    pub fn new(etcd: impl Into<String>, node: impl Into<String>) -> Self {
        Self {
            etcd: etcd.into(),
            etcd_ca: None,
            etcd_identity: None,
            node: node.into(),
            peer_listen: None,
            lease: Duration::from_secs(4),
            rack: None,
        }
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), JoinError> {
        let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_name = |name: &str| NAME_BYTES.contains(&name.len()) && name.bytes().all(is_fit);
        if !is_name(&self.node) {
            return Err(JoinError::Name("node", self.node.clone()));
        }
        if let Some(rack) = self.rack.as_ref().filter(|rack| !is_name(&rack.name)) {
            return Err(JoinError::Name("rack", rack.name.clone()));
        }
        if self.rack.as_ref().is_some_and(|rack| rack.rdma.is_some()) && !config.allow_plaintext {
            return Err(JoinError::RdmaPlaintext);
        }
        if config.listen.ip().is_unspecified() && config.advertise.is_none() {
            return Err(JoinError::Unspecified(config.listen));
        }
        if LEASES.contains(&self.lease) { Ok(()) } else { Err(JoinError::Lease) }
    }

    /// The node's card, once it listens on these addresses. One that has a host of its own keeps it,
    /// and the others have the host by which clients know the node.
    pub(crate) fn card(
        &self,
        config: &Config,
        (clients, peers, door): (SocketAddr, SocketAddr, Option<SocketAddr>),
    ) -> Result<Card, StartError> {
        let address = config.endpoint(clients)?;
        let host = address.rsplit_once(':').map_or(&*address, |(host, _)| host);
        let name = |at: SocketAddr| match at.ip().is_unspecified() || at.ip() == clients.ip() {
            true => format!("{host}:{}", at.port()),
            false => at.to_string(),
        };
        let (peer_address, door_address) = (name(peers), door.map(name));
        let rack = self.rack.as_ref().map(|rack| rack.name.clone());
        Ok(Card { name: self.node.clone(), address, peer_address, door_address, rack })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_host_stands_for_each_address_that_has_none_of_its_own() {
        let mut config = Config::new("data");
        config.advertise = Some("a.example:80".into());
        let [clients, peers, door] =
            ["0.0.0.0:1", "10.0.0.7:2", "[::]:3"].map(|it| it.parse().unwrap());
        let card = ClusterConfig::new("", "a").card(&config, (clients, peers, Some(door))).unwrap();
        let addresses = [card.address, card.peer_address, card.door_address.unwrap()];
        assert_eq!(addresses, ["a.example:80", "10.0.0.7:2", "a.example:3"]);
    }
}
