//! Links between the two ends of a loopback socket.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tenon_cluster::{Message, Priority};

use super::acceptor::MOST_STRANGERS;
use super::{Acceptor, Dialer, Encryption, Keys, Terms};
use crate::cluster::charter::Charter;
use crate::cluster::world::Machine;
use crate::cluster::{Topic, block_on};

const LONG: Duration = Duration::from_secs(60);

/// Sends records back, serves no catalog, and never answers a command.
struct Echo {
    address: String,
    asked: Arc<AtomicUsize>,
    acceptor: Arc<Acceptor>,
    machine: Arc<Machine>,
}

impl Echo {
    fn on(listener: &TcpListener, terms: &Terms) -> Self {
        let machine = Arc::new(Machine::new(Dialer::new(terms.clone())));
        let (acceptor, asked) = (Acceptor::new(terms.clone()), Arc::<AtomicUsize>::default());
        let (count, stopped) = (asked.clone(), machine.stopped.clone());
        let answer = move |topic, message| {
            count.fetch_add(1, SeqCst);
            if topic == Topic::Commands {
                block_on(stopped.wait());
            }
            (topic == Topic::Records).then_some(message)
        };
        acceptor.start(listener.try_clone().unwrap(), &machine, Arc::new(answer)).unwrap();
        Self { address: listener.local_addr().unwrap().to_string(), asked, acceptor, machine }
    }

    fn ask(&self, dialer: &Dialer, topic: Topic, timeout: Duration) -> io::Result<Message> {
        dialer.call((&self.address, Priority::Urgent), topic, &Message::default(), timeout)
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.acceptor.close();
        self.machine.stop();
    }
}

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn terms() -> Terms {
    Terms { keys: Charter::new(false).keys().unwrap(), encryption: Encryption::IfAsked }
}

/// Passes one connection on to `address`, and returns all that came from there.
fn relay(listener: TcpListener, address: &str) -> Vec<u8> {
    let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(address).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            _ = io::copy(&mut &near, &mut &far);
            far.shutdown(Shutdown::Write)
        });
        let (mut seen, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = (&far).read(&mut chunk) {
            seen.extend(&chunk[..count]);
            io::Write::write_all(&mut &near, &chunk[..count]).unwrap();
        }
        seen
    })
}

#[test]
fn a_message_arrives_whole_and_is_encrypted_if_either_side_wants_that() {
    use Encryption::*;
    let message = Message {
        head: b"in the clear".to_vec(),
        body: (0..=250).collect::<Vec<_>>().repeat(4000),
    };
    let keys = terms().keys;
    for (caller, callee) in [(IfAsked, BeyondLoopback), (Always, IfAsked), (IfAsked, Always)] {
        let [caller, callee] =
            [caller, callee].map(|encryption| Terms { keys: keys.clone(), encryption });
        let (echo, middle) = (Echo::on(&listener(), &callee), listener());
        let (address, far) = (middle.local_addr().unwrap().to_string(), echo.address.clone());
        let (seen, dialer) =
            (thread::spawn(move || relay(middle, &far)), Dialer::new(caller.clone()));
        // The relay takes one connection, so the second goes over the same.
        for _ in 0..2 {
            let back =
                dialer.call((&address, Priority::Bulk), Topic::Records, &message, LONG).unwrap();
            assert!((&back.head, &back.body) == (&message.head, &message.body));
        }
        drop(dialer);
        let is_clear =
            seen.join().unwrap().windows(message.head.len()).any(|it| it == message.head);
        assert_eq!(is_clear, ![caller.encryption, callee.encryption].contains(&Always));
    }
}

#[test]
fn either_side_refuses_one_that_lacks_the_key() {
    let (own, other) = (terms(), terms());
    // It trusts the node, so it is the node that must refuse.
    let mut trusting = (*own.keys.client).clone();
    trusting.client_auth_cert_resolver = other.keys.client.client_auth_cert_resolver.clone();
    let trusting =
        Terms { keys: Keys { client: Arc::new(trusting), ..own.keys.clone() }, ..own.clone() };
    for (caller, callee) in [(&trusting, &own), (&own, &other)] {
        let echo = Echo::on(&listener(), callee);
        let refusal = echo.ask(&Dialer::new(caller.clone()), Topic::Records, LONG).unwrap_err();
        assert_eq!((refusal.kind(), echo.asked.load(SeqCst)), (ErrorKind::NotConnected, 0));
    }
}

#[test]
fn a_kept_link_that_has_died_costs_no_error() {
    let (terms, listener) = (terms(), listener());
    let dialer = Dialer::new(terms.clone());
    for _ in 0..2 {
        Echo::on(&listener, &terms).ask(&dialer, Topic::Records, LONG).unwrap();
    }
}

#[test]
fn an_error_says_whether_the_message_may_have_been_acted_on() {
    let terms = terms();
    let (echo, dialer) = (Echo::on(&listener(), &terms), Dialer::new(terms));
    assert_eq!(
        echo.ask(&dialer, Topic::Catalog, LONG).unwrap_err().kind(),
        ErrorKind::NotConnected
    );
    let late = echo.ask(&dialer, Topic::Commands, Duration::from_millis(200));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn closing_ends_a_call_that_waits() {
    let (terms, silent) = (terms(), listener());
    let (dialer, address) =
        (Arc::new(Dialer::new(terms)), silent.local_addr().unwrap().to_string());
    let ((sender, outcome), own) = (mpsc::channel(), dialer.clone());
    thread::spawn(move || {
        sender.send(own.call(
            (&address, Priority::Urgent),
            Topic::Records,
            &Message::default(),
            LONG,
        ))
    });
    let _held = silent.accept().unwrap();
    dialer.close();
    let cause = outcome.recv().unwrap().unwrap_err().to_string();
    assert!(!cause.contains("in time"), "{cause}");
}

#[test]
fn idle_strangers_keep_no_node_out() {
    let terms = terms();
    let echo = Echo::on(&listener(), &terms);
    let _idle = [(); MOST_STRANGERS + 8].map(|()| TcpStream::connect(&echo.address).unwrap());
    echo.ask(&Dialer::new(terms), Topic::Records, LONG).unwrap();
}
