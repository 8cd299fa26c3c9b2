//! Reads and writes the Ethernet frames of one host that speaks only ARP and UDP over IPv4. No I/O.
//!
//! ```text
//! | Ethernet, 14 | IPv4 with no options, 20 | UDP, 8 | payload, at most 1472 |
//! ```

#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacket, EtherType, Ethernet2Header, IpNumber, Ipv4Header,
    Ipv4HeaderSlice, UdpHeader, UdpSlice,
};

/// What a frame has before a datagram's payload.
pub const HEADER_BYTES: usize = Ethernet2Header::LEN + Ipv4Header::MIN_LEN + UdpHeader::LEN;

/// The longest payload of a frame on a standard Ethernet.
pub const MOST_PAYLOAD_BYTES: usize = 1500 - Ipv4Header::MIN_LEN - UdpHeader::LEN;

const ARP_FRAME_BYTES: usize = Ethernet2Header::LEN + ArpEthIpv4Packet::LEN;
const BROADCAST: Mac = [0xff; 6];
const TIME_TO_LIVE: u8 = 64;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// The addresses that the server answers on.
#[derive(Clone, Debug)]
pub struct Host {
    /// The device's.
    pub mac: Mac,
    /// The one that ARP is answered for.
    pub ip: Ipv4Addr,
    /// One for each worker.
    pub ports: RangeInclusive<u16>,
}

/// The way back to a datagram's sender. It needs no routing table and no ARP request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The sender's, or that of the last router on the way.
    pub mac: Mac,
    /// The sender's.
    pub address: SocketAddrV4,
    /// The port that it sent to, and expects the reply from.
    pub local_port: u16,
}

/// A frame that is for this host.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival<'a> {
    /// A datagram's sender and payload.
    Datagram(Peer, &'a [u8]),
    /// A request for the host's Ethernet address, to be answered with this frame.
    Arp([u8; ARP_FRAME_BYTES]),
}

/// Why a frame is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It is cut short, its lengths disagree, or no host can be its sender.
    Malformed,
    /// It is for another address, port or protocol.
    Foreign,
    /// It is a piece of a datagram.
    Fragment,
    /// Its IPv4 header has options.
    Options,
    /// Its IPv4 or UDP checksum is wrong.
    Checksum,
}

impl Flaw {
    /// Each with its name, in the order of their numbers.
    pub const ALL: [(Self, &str); 5] = [
        (Self::Malformed, "malformed"),
        (Self::Foreign, "foreign"),
        (Self::Fragment, "fragment"),
        (Self::Options, "options"),
        (Self::Checksum, "checksum"),
    ];
}

/// Who verifies or computes a frame's checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksums {
    /// This module.
    Software,
    /// The device.
    Offloaded,
}

impl Host {
    /// Makes sense of a frame from the network, which may hold anything.
    pub fn read<'a>(&self, frame: &'a [u8], checksums: Checksums) -> Result<Arrival<'a>, Flaw> {
        let (link, rest) = Ethernet2Header::from_slice(frame).or(Err(Flaw::Malformed))?;
        let is_ours = link.destination == self.mac;
        let arrival = match link.ether_type {
            EtherType::IPV4 if is_ours => self.read_datagram(link.source, rest, checksums),
            EtherType::ARP if is_ours || link.destination == BROADCAST => {
                self.answer_arp(link.source, rest)
            }
            _ => Err(Flaw::Foreign),
        }?;
        // A reply to a group's address would reach all its members.
        require(link.source[0] & 1 == 0, Flaw::Malformed).and(Ok(arrival))
    }

    fn read_datagram<'a>(
        &self,
        mac: Mac,
        packet: &'a [u8],
        checksums: Checksums,
    ) -> Result<Arrival<'a>, Flaw> {
        let ip = Ipv4HeaderSlice::from_slice(packet).or(Err(Flaw::Malformed))?;
        require(ip.destination_addr() == self.ip && ip.protocol() == IpNumber::UDP, Flaw::Foreign)?;
        require(!ip.is_fragmenting_payload(), Flaw::Fragment)?;
        require(ip.options().is_empty(), Flaw::Options)?;
        // What follows is Ethernet's padding.
        let body = packet.get(Ipv4Header::MIN_LEN..ip.total_len().into()).ok_or(Flaw::Malformed)?;
        let udp = UdpSlice::from_slice(body).or(Err(Flaw::Malformed))?;
        require(usize::from(udp.length()) == body.len(), Flaw::Malformed)?;
        require(checksums == Checksums::Offloaded || is_intact(&ip, &udp), Flaw::Checksum)?;
        require(self.ports.contains(&udp.destination_port()), Flaw::Foreign)?;
        require(is_host(ip.source_addr()) && udp.source_port() != 0, Flaw::Malformed)?;

        let address = SocketAddrV4::new(ip.source_addr(), udp.source_port());
        let peer = Peer { mac, address, local_port: udp.destination_port() };
        Ok(Arrival::Datagram(peer, udp.payload()))
    }

    fn answer_arp(&self, mac: Mac, packet: &[u8]) -> Result<Arrival<'static>, Flaw> {
        let request = ArpPacket::from_slice(packet).or(Err(Flaw::Malformed))?;
        let request = request.try_eth_ipv4().or(Err(Flaw::Foreign))?;
        let is_asked = request.operation == ArpOperation::REQUEST;
        require(is_asked && request.target_ipv4_addr() == self.ip, Flaw::Foreign)?;
        let reply = ArpEthIpv4Packet {
            operation: ArpOperation::REPLY,
            sender_mac: self.mac,
            sender_ipv4: self.ip.octets(),
            target_mac: request.sender_mac,
            target_ipv4: request.sender_ipv4,
        };
        let mut frame = [0; ARP_FRAME_BYTES];
        fill(&mut frame, [&self.link_to(mac, EtherType::ARP), &reply.to_bytes()]);
        Ok(Arrival::Arp(frame))
    }

    /// Makes `frame` a datagram to `peer`.
    ///
    /// # Panics
    ///
    /// Unless `frame` is [`HEADER_BYTES`] longer than `payload`, and that fits a datagram.
    pub fn write(&self, frame: &mut [u8], peer: &Peer, payload: &[u8], checksums: Checksums) {
        const FITS: &str = "the payload fits a datagram";
        let (from, to) = (self.ip.octets(), peer.address.ip().octets());
        let mut udp =
            UdpHeader::without_ipv4_checksum(peer.local_port, peer.address.port(), payload.len())
                .expect(FITS);
        let mut ip =
            Ipv4Header::new(udp.length, TIME_TO_LIVE, IpNumber::UDP, from, to).expect(FITS);
        if checksums == Checksums::Software {
            udp.checksum = udp.calc_checksum_ipv4(&ip, payload).expect(FITS);
            ip.header_checksum = ip.calc_header_checksum();
        }
        let link = self.link_to(peer.mac, EtherType::IPV4);
        fill(frame, [&link, &ip.to_bytes(), &udp.to_bytes(), payload]);
    }

    fn link_to(&self, destination: Mac, ether_type: EtherType) -> [u8; Ethernet2Header::LEN] {
        Ethernet2Header { source: self.mac, destination, ether_type }.to_bytes()
    }
}

/// Whether one host on a network can have this address.
pub(crate) fn is_host(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_broadcast())
}

fn is_intact(ip: &Ipv4HeaderSlice, udp: &UdpSlice) -> bool {
    let header = etherparse::checksum::Sum16BitWords::new().add_slice(ip.slice());
    let sum =
        || udp.to_header().calc_checksum_ipv4_raw(ip.source(), ip.destination(), udp.payload());
    // Over IPv4 a sender may leave the UDP checksum out.
    header.ones_complement() == 0 && (udp.checksum() == 0 || sum() == Ok(udp.checksum()))
}

fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    holds.then_some(()).ok_or(flaw)
}

fn fill<const N: usize>(mut frame: &mut [u8], parts: [&[u8]; N]) {
    for part in parts {
        frame.split_off_mut(..part.len()).expect("the frame has room").copy_from_slice(part);
    }
    assert!(frame.is_empty(), "the rest of the frame would show an earlier one's bytes");
}
