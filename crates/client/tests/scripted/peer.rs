//! A server's end of a connection, which does only what the test tells it to.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tenon_client::{Client, Error, ErrorKind, Options, Result, Routes, Token, Url};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, View};
use tenon_protocol::{Operation, Request, RequestId, Session, Sink, reply, tag};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// A timeout for a request that the peer will not answer.
pub const SHORT: Duration = Duration::from_millis(20);

pub struct Listener {
    socket: TcpListener,
    pub url: Url,
}

impl Listener {
    pub async fn new() -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        Self {
            socket,
            url: Url {
                name: "shop".into(),
                token: Token("secret".into()),
                address,
                is_tls: false,
                is_udp: false,
            },
        }
    }

    pub fn url_of(&self, name: &str) -> Url {
        Url { name: name.into(), ..self.url.clone() }
    }

    pub async fn accept(&self) -> Peer {
        Peer(self.socket.accept().await.unwrap().0)
    }

    /// Accepts a connection and its one sign-in.
    pub async fn admit(&self) -> Peer {
        let mut peer = self.accept().await;
        peer.admit("shop").await;
        peer
    }

    /// The same for a client's first, on which it asks for routes before it has any answer.
    pub async fn admit_first(&self) -> Peer {
        let mut peer = self.accept().await;
        let sign_in = peer.expect_sign_in("shop").await;
        let question = control::Request::decode(&peer.frame().await.body).unwrap();
        assert_eq!(question.command, Command::ShowRoutes);
        peer.send(|out| {
            control::encode_answer(out, sign_in.id, &());
            control::encode_answer(out, question.id, &Routes::default());
        })
        .await;
        peer
    }
}

pub async fn connect() -> (Client, Peer, Listener) {
    connect_with(Options::default()).await
}

pub async fn connect_with(options: Options) -> (Client, Peer, Listener) {
    let listener = Listener::new().await;
    let (client, peer) =
        tokio::join!(Client::connect_with(&listener.url, options), listener.admit_first());
    (client.unwrap(), peer, listener)
}

/// Polls a request once, which queues it if there is room, and returns it to be awaited later.
pub fn start<F: Future>(request: F) -> Pin<Box<F>> {
    let mut request = Box::pin(request);
    assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    request
}

pub fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

pub struct Peer(pub TcpStream);

pub struct Frame {
    pub kind: Kind,
    pub view: View,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn requests(&self) -> Vec<Request<'_>> {
        let mut rest = &self.body[..];
        std::iter::from_fn(|| (!rest.is_empty()).then(|| Request::decode(&mut rest).unwrap()))
            .collect()
    }
}

pub fn key_of<'a>(request: &Request<'a>) -> &'a [u8] {
    match request.operation {
        Operation::Get { key, .. } | Operation::Put { key, .. } => key,
        other => panic!("{other:?} is neither a get nor a put"),
    }
}

impl Peer {
    pub async fn frame(&mut self) -> Frame {
        self.next_frame().await.expect("the client has hung up")
    }

    pub async fn next_frame(&mut self) -> Option<Frame> {
        let mut header = [0; HEADER_BYTES];
        self.0.read_exact(&mut header).await.ok()?;
        let header = Header::decode(&header, usize::MAX).unwrap().unwrap();
        let mut body = vec![0; header.body_bytes];
        self.0.read_exact(&mut body).await.ok()?;
        Some(Frame { kind: header.kind, view: header.view, body })
    }

    /// Reads a frame that must hold just one get or put, of `key`.
    pub async fn expect(&mut self, key: &str) -> RequestId {
        let frame = self.frame().await;
        let requests = frame.requests();
        assert_eq!(requests.iter().map(key_of).collect::<Vec<_>>(), [key.as_bytes()]);
        requests[0].id
    }

    /// Checks that the next request to arrive is a new one, so that nothing was sent before it.
    pub async fn expect_nothing_more(&mut self, client: &Client) {
        let serve = async {
            let id = self.expect("marker").await;
            self.answer_bytes(id, b"seen").await;
        };
        assert_eq!(tokio::join!(client.get("marker"), serve).0.unwrap().unwrap(), b"seen");
    }

    pub async fn expect_sign_in(&mut self, expected: &str) -> control::Request {
        let request = control::Request::decode(&self.frame().await.body).unwrap();
        assert!(matches!(&request.command, Command::SignIn { name, .. } if name == expected));
        request
    }

    pub async fn admit(&mut self, name: &str) -> Session {
        let request = self.expect_sign_in(name).await;
        self.send(|out| control::encode_answer(out, request.id, &())).await;
        request.session
    }

    pub async fn answer_bytes(&mut self, id: RequestId, bytes: &[u8]) {
        self.answer(id, |out| out.string(tag::BYTES, bytes)).await;
    }

    pub async fn answer_version(&mut self, id: RequestId, version: u64) {
        self.answer(id, |out| out.scalar(tag::UINT, version.to_le_bytes())).await;
    }

    pub async fn answer(&mut self, id: RequestId, value: impl FnOnce(&mut Vec<u8>)) {
        self.send(|out| {
            let reply = reply::begin(out, id);
            value(out);
            reply.finish(out);
        })
        .await;
    }

    pub async fn refuse(&mut self, id: RequestId, kind: ErrorKind, message: &str) {
        self.send(|out| reply::encode_error(out, id, &Error::new(kind, message))).await;
    }

    pub async fn send(&mut self, replies: impl FnOnce(&mut Vec<u8>)) {
        let mut out = Vec::new();
        let frame = frame::begin(&mut out, Kind::Replies, View::ANY);
        replies(&mut out);
        frame.finish(&mut out);
        self.0.write_all(&out).await.unwrap();
    }
}
