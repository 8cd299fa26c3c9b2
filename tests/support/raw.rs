//! A client that writes frames by hand.

use std::io::{ErrorKind as IoKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, View};
use tenon_protocol::reply::Reply;
use tenon_protocol::{ErrorKind, FromValue, Operation, Request, RequestId, Session, Url, Value};

pub type Answer = (u32, Result<Value, ErrorKind>);

pub fn sign_in(url: &Url) -> Vec<u8> {
    let (mut out, command) =
        (Vec::new(), Command::SignIn { name: url.name.clone(), token: url.token.clone() });
    control::Request { id: RequestId(0), session: Session(7), command }.encode_frame(&mut out);
    out
}

/// A batch whose requests have the ids 1, 2, ...
pub fn batch(view: View, operations: &[Operation]) -> Vec<u8> {
    let mut out = Vec::new();
    let open = frame::begin(&mut out, Kind::Batch, view);
    for (id, &operation) in (1..).zip(operations) {
        Request { id: RequestId(id), session: Session(7), operation }.encode(&mut out);
    }
    open.finish(&mut out);
    out
}

pub struct Raw(pub TcpStream);

impl Raw {
    pub fn connect(url: &Url) -> Self {
        Self::try_connect(url).unwrap()
    }

    fn try_connect(url: &Url) -> std::io::Result<Self> {
        let stream = TcpStream::connect(&url.address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(stream))
    }

    pub fn signed_in(url: &Url) -> Self {
        Self::try_signed_in(url).expect("the server refuses")
    }

    pub fn try_signed_in(url: &Url) -> Option<Self> {
        let mut raw = Self::try_connect(url).ok()?;
        raw.0.write_all(&sign_in(url)).ok()?;
        raw.next_frame()?[0].1.is_ok().then_some(raw)
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub fn next_frame(&mut self) -> Option<Vec<Answer>> {
        let mut header = [0; HEADER_BYTES];
        match self.0.read_exact(&mut header) {
            Err(cause)
                if matches!(cause.kind(), IoKind::UnexpectedEof | IoKind::ConnectionReset) =>
            {
                return None;
            }
            outcome => outcome.unwrap(),
        }
        let mut body = vec![0; Header::decode(&header, usize::MAX).unwrap().unwrap().body_bytes];
        self.0.read_exact(&mut body).unwrap();
        let (mut rest, mut answers) = (&body[..], Vec::new());
        while !rest.is_empty() {
            let reply = Reply::decode(&mut rest).unwrap();
            answers
                .push((reply.id.0, reply.result().and_then(Value::decode).map_err(|it| it.kind())));
        }
        Some(answers)
    }

    pub fn until_closed(&mut self) -> Vec<Answer> {
        std::iter::from_fn(|| self.next_frame()).flatten().collect()
    }

    pub fn finish(&mut self) -> Vec<Answer> {
        self.0.shutdown(Shutdown::Write).unwrap();
        self.until_closed()
    }
}
