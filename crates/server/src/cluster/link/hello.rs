//! Makes a link of a socket: each side proves that it is of the cluster, and says how to go on.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Instant;

use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
use socket2::Socket;
use tenon_cluster::Priority;

use super::stream::Stream;

/// The name in the certificate that all nodes have.
pub const PEER_NAME: &str = "node.tenon.invalid";

/// Of all that nodes send each other.
const VERSION: u8 = 1;

/// The cluster's key, for either side of a handshake.
#[derive(Clone)]
pub struct Keys {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

/// Which links a node keeps encrypted after their handshake. So does the other side, then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Always,
    BeyondLoopback,
    IfAsked,
}

/// On what a node talks to others.
#[derive(Clone)]
pub struct Terms {
    pub keys: Keys,
    pub encryption: Encryption,
}

impl Terms {
    pub(super) fn greet(
        &self,
        socket: Arc<Socket>,
        priority: Priority,
        deadline: Instant,
    ) -> io::Result<Stream> {
        let name = PEER_NAME.try_into().expect("the name is valid");
        let tls =
            ClientConnection::new(self.keys.client.clone(), name).map_err(io::Error::other)?;
        Ok(self.exchange(socket, tls.into(), priority, deadline)?.0)
    }

    pub(super) fn welcome(
        &self,
        socket: Arc<Socket>,
        deadline: Instant,
    ) -> io::Result<(Stream, Priority)> {
        let tls = ServerConnection::new(self.keys.server.clone()).map_err(io::Error::other)?;
        self.exchange(socket, tls.into(), Priority::Urgent, deadline)
    }

    /// Also returns the other side's priority.
    fn exchange(
        &self,
        socket: Arc<Socket>,
        tls: rustls::Connection,
        priority: Priority,
        deadline: Instant,
    ) -> io::Result<(Stream, Priority)> {
        let peer = socket.peer_addr()?.as_socket();
        let wants_encryption = match self.encryption {
            Encryption::Always => true,
            Encryption::BeyondLoopback => {
                peer.is_none_or(|it| !it.ip().to_canonical().is_loopback())
            }
            Encryption::IfAsked => false,
        };
        let own = [VERSION, (priority == Priority::Bulk).into(), wants_encryption.into()];
        let is_caller = matches!(tls, rustls::Connection::Client(_));
        let mut stream = Stream::open(socket, tls, deadline)?;
        // In turns, so that nothing plain comes while the other side still decrypts.
        if is_caller {
            stream.write(&mut [IoSlice::new(&own)])?;
        }
        let other = stream.read(own.len())?;
        if !is_caller {
            stream.write(&mut [IoSlice::new(&own)])?;
        }
        if other[0] != VERSION {
            return Err(io::Error::other(format!(
                "it speaks version {} of the nodes' protocol, and this release speaks version {VERSION}",
                other[0]
            )));
        }
        if !wants_encryption && other[2] == 0 {
            stream.end_encryption();
        }
        Ok((stream, if other[1] == 0 { Priority::Urgent } else { Priority::Bulk }))
    }
}
