use etherparse::{IpFragOffset, IpHeaders, PacketBuilder};

use super::Checksums::{Offloaded, Software};
use super::*;

const HOST: Host =
    Host { mac: [2, 0, 0, 0, 0, 2], ip: Ipv4Addr::new(10, 0, 0, 2), ports: 7000..=7001 };
const PEER: Peer = Peer {
    mac: [2, 0, 0, 0, 0, 1],
    address: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 9), 50_000),
    local_port: 7001,
};
const UDP_CHECKSUM: std::ops::Range<usize> = HEADER_BYTES - 2..HEADER_BYTES;

/// A frame from `peer` with right checksums, and an IPv4 header that `change` has had its way with.
fn request(peer: Peer, change: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
    let mut ip =
        Ipv4Header::new(0, 9, IpNumber::UDP, peer.address.ip().octets(), HOST.ip.octets()).unwrap();
    change(&mut ip);
    let mut frame = Vec::new();
    (PacketBuilder::ethernet2(peer.mac, HOST.mac).ip(IpHeaders::Ipv4(ip, Default::default())))
        .udp(peer.address.port(), peer.local_port)
        .write(&mut frame, b"hello")
        .unwrap();
    frame
}

fn arp_request(target: [u8; 4]) -> Vec<u8> {
    let kind = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    [&BROADCAST[..], &PEER.mac, &kind, &PEER.mac, &[10, 0, 0, 1], &[0; 6], &target].concat()
}

fn flaw(frame: &[u8]) -> Option<Flaw> {
    HOST.read(frame, Software).err()
}

#[test]
fn a_datagram_gives_its_payload_without_padding_and_the_way_back() {
    let mut frame = request(PEER, |_| {});
    frame.resize(60, 0xaa);
    assert_eq!(HOST.read(&frame, Software), Ok(Arrival::Datagram(PEER, b"hello")));
}

#[test]
fn a_reply_goes_to_the_senders_mac_from_the_port_that_it_asked() {
    for len in [0, 1, 2, 333, MOST_PAYLOAD_BYTES] {
        let (payload, mut expected) = (vec![0xc3; len], Vec::new());
        (PacketBuilder::ethernet2(HOST.mac, PEER.mac).ipv4([10, 0, 0, 2], [192, 0, 2, 9], 64))
            .udp(7001, 50_000)
            .write(&mut expected, &payload)
            .unwrap();
        let mut frame = vec![0xee; HEADER_BYTES + len];
        HOST.write(&mut frame, &PEER, &payload, Software);
        assert_eq!(frame, expected);

        HOST.write(&mut frame, &PEER, &payload, Offloaded);
        expected[24..26].fill(0);
        expected[UDP_CHECKSUM].fill(0);
        assert_eq!(frame, expected, "a device wants the IPv4 checksum zeroed");
    }
}

#[test]
fn arp_is_answered_for_the_hosts_address_alone() {
    let kind = [8, 6, 0, 1, 8, 0, 6, 4, 0, 2];
    let (ours, theirs) = ([10, 0, 0, 2], [10, 0, 0, 1]);
    let reply = [&PEER.mac[..], &HOST.mac, &kind, &HOST.mac, &ours, &PEER.mac, &theirs].concat();
    let mut request = arp_request(ours);
    assert_eq!(HOST.read(&request, Software), Ok(Arrival::Arp(reply.try_into().unwrap())));

    assert_eq!(flaw(&arp_request([10, 0, 0, 3])), Some(Flaw::Foreign));
    request[21] = 2;
    assert_eq!(flaw(&request), Some(Flaw::Foreign), "a reply needs no reply");
}

#[test]
fn no_flipped_bit_past_the_link_header_gets_through() {
    let frame = request(PEER, |_| {});
    for bit in Ethernet2Header::LEN * 8..frame.len() * 8 {
        let mut damaged = frame.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(flaw(&damaged).is_some(), "bit {bit}");
    }
}

#[test]
fn a_checksum_is_verified_unless_the_device_has_or_the_sender_gave_none() {
    let mut frame = request(PEER, |_| {});
    frame[HEADER_BYTES] ^= 1;
    assert_eq!(flaw(&frame), Some(Flaw::Checksum));
    assert!(HOST.read(&frame, Offloaded).is_ok());
    frame[UDP_CHECKSUM].fill(0);
    assert_eq!(flaw(&frame), None);
}

#[test]
fn each_unwanted_frame_is_dropped_for_its_reason() {
    let from = |address: &str| Peer { address: address.parse().unwrap(), ..PEER };
    let patched = |at: usize, byte| {
        let mut frame = request(PEER, |_| {});
        frame[at] = byte;
        frame
    };
    let offset = IpFragOffset::try_new(1).unwrap();
    let cases = [
        (request(PEER, |ip| ip.more_fragments = true), Flaw::Fragment),
        (request(PEER, |ip| ip.fragment_offset = offset), Flaw::Fragment),
        (request(PEER, |ip| ip.options = [1; 4].into()), Flaw::Options),
        (request(PEER, |ip| ip.destination = [10, 0, 0, 3]), Flaw::Foreign),
        (request(Peer { local_port: 6999, ..PEER }, |_| {}), Flaw::Foreign),
        (request(Peer { local_port: 7002, ..PEER }, |_| {}), Flaw::Foreign),
        (patched(5, 3), Flaw::Foreign),     // Another MAC.
        (patched(12, 0x81), Flaw::Foreign), // A VLAN.
        (patched(23, 6), Flaw::Foreign),    // TCP.
        (patched(17, 19), Flaw::Malformed), // Shorter than its own header.
        (patched(39, 0), Flaw::Malformed),  // No UDP length.
        (request(Peer { mac: BROADCAST, ..PEER }, |_| {}), Flaw::Malformed),
        (request(from("224.0.0.1:9"), |_| {}), Flaw::Malformed),
        (request(from("10.0.0.1:0"), |_| {}), Flaw::Malformed),
    ];
    for (number, (frame, expected)) in cases.into_iter().enumerate() {
        assert_eq!(flaw(&frame), Some(expected), "case {number}");
    }
}

#[test]
fn a_frame_that_is_cut_anywhere_is_malformed() {
    for frame in [request(PEER, |_| {}), arp_request(HOST.ip.octets())] {
        for len in 0..frame.len() {
            assert_eq!(flaw(&frame[..len]), Some(Flaw::Malformed), "{len} bytes");
        }
    }
}

#[test]
fn garbled_headers_never_give_more_than_the_payload() {
    let mut random = fastrand::Rng::with_seed(8);
    let frames = [request(PEER, |_| {}), arp_request(HOST.ip.octets())];
    for _ in 0..50_000 {
        let mut frame = random.choice(&frames).unwrap().clone();
        (0..3).for_each(|_| frame[random.usize(12..HEADER_BYTES)] = random.u8(..));
        if let Ok(Arrival::Datagram(_, payload)) = HOST.read(&frame, Offloaded) {
            assert!(b"hello".starts_with(payload));
        }
    }
}
