//! Frames over UDP: a channel beside a signed-in connection, as a state machine for each end.
//!
//! A frame that fits travels as a numbered message, which its receiver takes once however often it
//! comes. Nothing ever waits for room here: what the channel cannot carry now, or has failed to
//! deliver, goes over the connection. Only the [`ClientEnd`] keeps time; the [`ServerEnd`] resends
//! when it is asked.
//!
//! ```
//! use std::time::{Duration, Instant};
//! use tenon_protocol::datagram::{ClientEnd, MOST_BYTES, Output, ServerEnd, Target};
//! use tenon_protocol::frame::{self, Kind, View};
//!
//! let target = Target { worker: 0, channel: 7 };
//! let (mut server, offer) = ServerEnd::open(target, "0.0.0.0:7411".parse()?, MOST_BYTES);
//! let mut client = ClientEnd::new(&offer, Duration::from_millis(1));
//!
//! let (mut batch, mut sent) = (Vec::new(), Output::default());
//! frame::begin(&mut batch, Kind::Batch, View::ANY).finish(&mut batch);
//! client.send(&mut batch.clone(), Instant::now(), &mut sent);
//! let ((), datagram) = sent.burst.iter().next().unwrap();
//!
//! let mut answers = Output::default();
//! assert_eq!(server.receive(("here", datagram), true, &mut answers), Ok(Some(&batch[..])));
//! assert!(server.receive(("here", datagram), true, &mut answers).is_err());
//! # Ok::<(), std::net::AddrParseError>(())
//! ```

mod carried;
mod client;
mod cut;
mod end;
mod packet;
mod server;
mod window;

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

pub use self::client::ClientEnd;
pub use self::packet::{OVERHEAD_BYTES, Target, Verifier};
pub use self::server::ServerEnd;

/// The largest datagram: what IPv6 and UDP leave of Ethernet's 1,500 bytes.
pub const MOST_BYTES: usize = 1452;

/// The secret that authenticates one channel's datagrams. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub [u8; 16]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// All that a client needs to use a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// What each datagram starts with.
    pub target: Target,
    /// No other channel has it.
    pub key: Key,
    /// Where to send, or `None` for the host that the client has connected to.
    pub host: Option<IpAddr>,
    /// The UDP port there.
    pub port: u16,
    /// The largest datagram that either end may send.
    pub most_bytes: u16,
}

impl Offer {
    /// What a client whose connection goes to `server` binds its UDP socket to, and where it sends.
    pub fn addresses(&self, mut server: SocketAddr) -> (SocketAddr, SocketAddr) {
        // Another machine's loopback would be this one's, where anyone may be listening.
        let is_local = |host: IpAddr| host.to_canonical().is_loopback();
        if let Some(host) = self.host.filter(|host| !is_local(*host) || is_local(server.ip())) {
            server.set_ip(host);
        }
        server.set_port(self.port);
        let any = if server.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0u8; 16]) };
        ((any, 0).into(), server)
    }
}

/// A datagram that is malformed, forged or replayed. It has changed nothing, and gets no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected;

/// What an end has to send. `P` is a datagram's destination, of which a client has only one.
pub struct Output<P = ()> {
    /// Datagrams.
    pub burst: Burst<P>,
    /// Whole frames for the connection, which must keep their order.
    pub stream: Vec<u8>,
    /// How many of the datagrams have repeated a message.
    pub resent: u64,
}

impl Output {
    /// Hands each datagram to `send`, and forgets it. One that fails is lost like any other.
    pub fn send_burst<T>(&mut self, mut send: impl FnMut(&[u8]) -> T) {
        self.burst.iter().for_each(|((), datagram)| _ = send(datagram));
        self.burst.clear();
    }
}

impl<P> Default for Output<P> {
    fn default() -> Self {
        Self { burst: Burst::default(), stream: Vec::new(), resent: 0 }
    }
}

/// Datagrams in one buffer, each with its destination.
pub struct Burst<P> {
    bytes: Vec<u8>,
    ends: Vec<(P, usize)>,
}

impl<P> Default for Burst<P> {
    fn default() -> Self {
        Self { bytes: Vec::new(), ends: Vec::new() }
    }
}

impl<P: Copy> Burst<P> {
    /// Adds the datagram that `write` appends.
    pub fn push(&mut self, to: P, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push((to, self.bytes.len()));
    }

    /// The datagrams, in the order of adding.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (P, &[u8])> {
        let mut start = 0;
        (self.ends.iter())
            .map(move |&(to, end)| (to, &self.bytes[std::mem::replace(&mut start, end)..end]))
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Removes all, and keeps their memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}
