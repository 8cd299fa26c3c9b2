//! Workers on a port that must be polled, with a service that only says who has run each frame.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenon_dispatch::{
    Account, Buffer, Burst, Intake, Lookout, Next, Path, Pool, Port, Service, Settings, Slice,
    Stats, Wire,
};
use tenon_protocol::datagram::{ClientEnd, MOST_BYTES, Offer, Output};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, View};
use tenon_protocol::reply::Reply;
use tenon_protocol::{Error, RequestId, control};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Queues([Mutex<VecDeque<Vec<u8>>>; 2]);

impl Port for Queues {
    fn address(&self, queue: usize) -> SocketAddr {
        ([127, 0, 0, 1], queue as u16).into()
    }

    fn most_bytes(&self) -> usize {
        MOST_BYTES
    }

    fn descriptor(&self, _: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    fn receive(&self, queue: usize, take: &mut dyn FnMut(Path, &[u8])) -> bool {
        let Some(mut datagrams) = self.0[queue].try_lock() else { return true };
        let path = Path { peer: self.address(9), local: self.address(queue), link: [0; 6] };
        datagrams.pop_front().inspect(|datagram| take(path, datagram));
        !datagrams.is_empty()
    }

    fn send(&self, _: usize, _: &Burst) {}
}

struct Unlimited(u32);

#[rustfmt::skip]
impl Account for Unlimited {
    fn id(&self) -> u32 { self.0 }
    fn weight(&self) -> u32 { 1 }
    fn is_penalized(&self) -> bool { false }
    fn charge(&self, _: Duration) {}
    fn add_buffered(&self, _: Buffer, _: i64) {}
    fn has_room(&self, _: Buffer, _: usize) -> bool { true }
    fn try_overdraw(&self, _: usize, _: bool) -> bool { true }
    fn end_overdraft(&self) {}
    fn end_connection(&self) {}
    fn are_replies_overrun(&self) -> bool { false }
}

/// A control frame signs in and opens a channel. A pipeline keeps its worker until the gate is open.
struct Roll {
    accounts: [Arc<Unlimited>; 2],
    gate: Arc<Mutex<()>>,
    runners: Sender<usize>,
}

#[rustfmt::skip]
impl Service for Roll {
    type Account = Unlimited;
    type Peer = ();
    type Work = Kind;
    type Local = usize;

    fn receive(&self, _: &mut (), (header, _): (Header, Vec<u8>), intake: &mut Intake<Self>) -> Result<(), Error> {
        if header.kind == Kind::Control {
            intake.sign_in(self.accounts[1].clone());
            return intake.open_channel(RequestId(0));
        }
        intake.queue(self.accounts[1].clone(), header.kind, 0);
        Ok(())
    }

    fn run(&self, worker: &mut usize, kind: &mut Kind, _: &mut Slice<Self>) -> Result<Next, Error> {
        self.runners.send(*worker).unwrap();
        drop((*kind == Kind::Pipeline).then(|| self.gate.lock()));
        Ok(Next::Done)
    }

    fn local(&self, worker: usize, _: Waker, _: Rc<Lookout>) -> usize { worker }
    fn stranger(&self) -> &Arc<Unlimited> { &self.accounts[0] }
    fn room_for_strangers(&self) -> usize { 1 }
    fn review(&self, _: &()) -> Result<(), Error> { Ok(()) }
    fn frame_limit_bytes(&self, _: &()) -> usize { MOST_BYTES }
    fn receive_bytes(&self, _: &mut (), _: &[u8], _: &mut Intake<Self>) -> Result<usize, Error> { Ok(0) }
    fn end_stream(_: &Error, _: bool, _: &mut Vec<u8>) {}
    fn may_begin(&self, _: &Kind, _: &Unlimited) -> bool { true }
    fn release(&self, _: &mut Kind, _: bool) {}
    fn released_epoch(&self) -> u64 { 0 }
    fn poll_released(&self, _: u64, _: &Waker) -> Poll<Result<(), Error>> { Poll::Ready(Ok(())) }
    fn tidy(&self, _: &mut usize) -> bool { false }
}

fn empty(kind: Kind) -> Vec<u8> {
    let mut out = Vec::new();
    frame::begin(&mut out, kind, View::ANY).finish(&mut out);
    out
}

fn open_channel(mut stream: &TcpStream) -> Offer {
    stream.write_all(&empty(Kind::Control)).unwrap();
    let mut bytes = [0; 256];
    let count = stream.read(&mut bytes).unwrap();
    let reply = Reply::decode(&mut &bytes[HEADER_BYTES..count]).unwrap();
    control::decode_answer(reply.result().unwrap()).unwrap()
}

#[test]
fn an_idle_worker_takes_the_datagrams_that_wait_for_a_busy_one() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (queues, gate) = (Arc::new(Queues::default()), Arc::new(Mutex::new(())));
    let (stats, (runners, ran)) = (Stats::new(2.try_into().unwrap()), mpsc::channel());
    let service =
        Roll { accounts: [0, 1].map(|id| Arc::new(Unlimited(id))), gate: gate.clone(), runners };
    let settings = Settings { tls: None, steals: true, steers: true, port: Some(queues.clone()) };
    let _pool = Pool::start(service, vec![(listener, Wire::Frames)], settings, &stats).unwrap();

    let offer = open_channel(&stream);
    assert_eq!((offer.target.worker, offer.port), (1, 1), "the account's home is its id");
    let mut client = ClientEnd::new(&offer, Duration::ZERO);
    let mut run = |kind, queue: usize| {
        let mut out = Output::default();
        client.send(&mut empty(kind), Instant::now(), &mut out);
        out.send_burst(|datagram| queues.0[queue].lock().push_back(datagram.into()));
        ran.recv_timeout(PATIENCE).unwrap()
    };

    let _shut = gate.lock();
    let busy = run(Kind::Pipeline, 1);
    assert_eq!([run(Kind::Batch, busy), run(Kind::Batch, 1 - busy)], [1 - busy; 2]);
    assert!(stats.read().nth(1 - busy).unwrap().datagrams.stolen > 0);
}
