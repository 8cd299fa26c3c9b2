//! A bad network on loopback. It stands at a second address, passes connections on as they are, and
//! does to datagrams what its faults say.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tenon_client::Url;
use tenon_server::Server;
use tokio::net::{TcpListener, TcpStream, UdpSocket};

const HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The share of datagrams that is lost, and again those repeated and those overtaken.
    pub share: f64,
    /// Whether all are lost: to the server, and to the client.
    pub is_blocked: [bool; 2],
}

pub struct State {
    pub faults: Faults,
    /// How many datagrams it has lost, repeated and delayed.
    pub counts: [u64; 3],
    rng: Rng,
}

/// Its tasks end with the test's runtime.
#[derive(Clone)]
pub struct Relay {
    address: SocketAddr,
    pub state: Arc<Mutex<State>>,
}

impl Relay {
    pub async fn before(server: &Server, faults: Faults) -> Self {
        let (tcp, udp) = (server.address(), server.udp_address().unwrap());
        let listener = TcpListener::bind((HOST, 0)).await.unwrap();
        // An offer names only the port, so a client sends to the host that it has connected to.
        let front = Arc::new(UdpSocket::bind((HOST, udp.port())).await.unwrap());
        let state = State { faults, counts: [0; 3], rng: Rng::with_seed(8) };
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::new(state.into()) };
        tokio::spawn(async move {
            loop {
                tokio::spawn(pass_connection(listener.accept().await.unwrap().0, tcp));
            }
        });
        tokio::spawn(relay.clone().pass_requests(front, udp));
        relay
    }

    pub fn url(&self, url: &Url) -> Url {
        Url { address: self.address.to_string(), is_udp: true, ..url.clone() }
    }

    async fn pass_requests(self, front: Arc<UdpSocket>, server: SocketAddr) {
        let (mut backs, mut bytes) = (HashMap::new(), [0; 2048]);
        while let Ok((count, client)) = front.recv_from(&mut bytes).await {
            let back = backs.entry(client).or_insert_with(|| {
                let back = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
                back.set_nonblocking(true).unwrap();
                let back = Arc::new(UdpSocket::from_std(back).unwrap());
                tokio::spawn(self.clone().pass_replies(back.clone(), front.clone(), client));
                back
            });
            self.pass(0, &bytes[..count], (back, server)).await;
        }
    }

    async fn pass_replies(self, back: Arc<UdpSocket>, front: Arc<UdpSocket>, client: SocketAddr) {
        let mut bytes = [0; 2048];
        while let Ok(count) = back.recv(&mut bytes).await {
            self.pass(1, &bytes[..count], (&front, client)).await;
        }
    }

    async fn pass(&self, side: usize, bytes: &[u8], (socket, to): (&Arc<UdpSocket>, SocketAddr)) {
        let ([is_lost, is_repeated, is_delayed], delay) = {
            let State { faults, counts, rng } = &mut *self.state.lock().unwrap();
            let mut fate = [(); 3].map(|()| rng.f64() < faults.share);
            fate[0] |= faults.is_blocked[side];
            (0..3).for_each(|at| counts[at] += u64::from(fate[at]));
            (fate, Duration::from_millis(rng.u64(1..20)))
        };
        for _ in 0..u8::from(!is_lost) * (1 + u8::from(is_repeated)) {
            let (socket, bytes) = (socket.clone(), bytes.to_vec());
            let send = async move { _ = socket.send_to(&bytes, to).await };
            if is_delayed {
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    send.await;
                });
            } else {
                send.await;
            }
        }
    }
}

async fn pass_connection(mut client: TcpStream, server: SocketAddr) {
    let Ok(mut server) = TcpStream::connect(server).await else { return };
    [&client, &server].map(|it| it.set_nodelay(true)).into_iter().for_each(drop);
    _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
}
