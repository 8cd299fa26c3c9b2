//! A channel that is worked by hand, to send what the client would not.

use std::io::{ErrorKind as IoKind, Read};
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use tenon_protocol::control::{self, Command};
use tenon_protocol::datagram::{ClientEnd, OVERHEAD_BYTES, Offer, Output};
use tenon_protocol::frame::{HEADER_BYTES, Header, View};
use tenon_protocol::reply::Reply;
use tenon_protocol::{ErrorKind, Operation, RequestId, Session, Table, Value};
use tenon_server::Server;

use crate::raw::{Raw, batch};
use crate::{ANY_PORT, connect, serve, total, until};

const INCREMENT: Operation = Operation::Increment { table: Table::DEFAULT, key: b"n", delta: 1 };

fn open_channel() -> Vec<u8> {
    let (mut frame, command) = (Vec::new(), Command::OpenChannel);
    control::Request { id: RequestId(0), session: Session(0), command }.encode_frame(&mut frame);
    frame
}

fn open(server: &Server) -> (Raw, ClientEnd) {
    let mut raw = Raw::signed_in(server.default_url());
    raw.send(&open_channel());
    let mut header = [0; HEADER_BYTES];
    raw.0.read_exact(&mut header).unwrap();
    let mut body = vec![0; Header::decode(&header, 1024).unwrap().unwrap().body_bytes];
    raw.0.read_exact(&mut body).unwrap();
    let answer = Reply::decode(&mut &body[..]).unwrap().result().unwrap();
    let offer: Offer = control::decode_answer(answer).unwrap();
    assert_eq!(Some(offer.addresses(server.address()).1), server.udp_address());
    (raw, ClientEnd::new(&offer, Duration::ZERO))
}

fn datagram(end: &mut ClientEnd, operation: Operation) -> Vec<u8> {
    let mut out = Output::default();
    end.send(&mut batch(View::ANY, &[operation]), Instant::now(), &mut out);
    out.burst.iter().next().unwrap().1.into()
}

fn socket_to(server: &Server) -> UdpSocket {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    socket.connect(server.udp_address().unwrap()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
}

#[tokio::test]
async fn forged_replayed_and_late_datagrams_change_nothing_and_get_no_answer() {
    let (_folder, server) = serve();
    let ((mut raw, mut end), own, other) = (open(&server), socket_to(&server), socket_to(&server));
    let [first, second] = [(); 2].map(|()| datagram(&mut end, INCREMENT));
    own.send(&first).unwrap();
    // The address has proved nothing, so the reply comes over the connection.
    assert_eq!(raw.next_frame().unwrap(), [(1, Ok(Value::Int(1)))]);
    assert_eq!(own.recv(&mut [0; 2048]).unwrap(), OVERHEAD_BYTES);

    let mut bad = vec![Vec::new(), vec![0; 9000], first, [&second[..], &[0]].concat()];
    bad.extend((0..second.len()).map(|at| {
        let mut changed = second.clone();
        changed[at] ^= 1;
        changed
    }));
    bad.iter().for_each(|bytes| _ = other.send(bytes).unwrap());
    until(async || total(&server, |it| it.rejected).await == bad.len() as u64).await;

    assert_eq!(raw.finish(), []);
    other.send(&second).unwrap();
    until(async || total(&server, |it| it.rejected).await > bad.len() as u64).await;

    assert_eq!(connect(server.default_url()).await.increment("n", 0).await, Ok(1));
    assert_eq!(total(&server, |it| it.sent).await, 1);
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.recv(&mut [0; 2048]).unwrap_err().kind(), IoKind::WouldBlock);
}

#[test]
fn a_channel_needs_a_sign_in_and_a_connection_gets_only_one() {
    let (_folder, server) = serve();
    let mut stranger = Raw::connect(server.default_url());
    stranger.send(&open_channel());
    assert_eq!(stranger.next_frame().unwrap(), [(0, Err(ErrorKind::Unauthorized))]);

    let (mut raw, _) = open(&server);
    raw.send(&[open_channel(), open_channel()].concat());
    assert_eq!(raw.finish(), vec![(0, Err(ErrorKind::AlreadyExists)); 2]);
}
