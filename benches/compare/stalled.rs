//! A stalled client: it asks for 256 MiB of replies and never reads one.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenon_client::blocking::Client;
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, View};
use tenon_protocol::{Operation, Request, RequestId, Session, Table, Url};

use crate::lab::{Kind, Server};

const KEY: &str = "stalled";
const VALUE: [u8; 4096] = [b'v'; 4096];
const FRAMES: u32 = 512;
const GETS_A_FRAME: u32 = 128;

/// Returns the client's connection, once the server has begun to answer it.
pub fn attach(server: &Server) -> Result<TcpStream> {
    let requests = match server.kind {
        Kind::Tenon => tenon_requests(server.url("default")?)?,
        _ => resp_requests(),
    };
    let mut stream = TcpStream::connect(&server.address)?;
    stream.set_write_timeout(Some(Duration::from_millis(500)))?;
    match stream.write_all(&requests) {
        // The server may rightly stop reading.
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        written => written?,
    }
    let timeout = Duration::from_secs(5);
    stream.set_read_timeout(Some(timeout))?;
    let (start, mut waiting) = (Instant::now(), [0; 2 * VALUE.len()]);
    while !waiting.windows(VALUE.len()).any(|bytes| bytes == VALUE) {
        ensure!(start.elapsed() < timeout, "the stalled client's requests were not served");
        stream.peek(&mut waiting)?;
    }
    Ok(stream)
}

fn tenon_requests(url: Url) -> Result<Vec<u8>> {
    Client::connect_with(&url, Default::default())?.put(KEY, VALUE)?;
    let (mut out, session) = (Vec::new(), Session(0));
    let command = Command::SignIn { name: url.name, token: url.token };
    control::Request { id: RequestId(0), session, command }.encode_frame(&mut out);
    let operation = Operation::Get { table: Table::DEFAULT, key: KEY.as_bytes() };
    for first in (0..FRAMES).map(|frame| 1 + frame * GETS_A_FRAME) {
        let frame = frame::begin(&mut out, frame::Kind::Batch, View::ANY);
        for id in (first..first + GETS_A_FRAME).map(RequestId) {
            Request { id, session, operation }.encode(&mut out);
        }
        frame.finish(&mut out);
    }
    Ok(out)
}

fn resp_requests() -> Vec<u8> {
    let gets = format!("GET {KEY}\r\n").repeat((FRAMES * GETS_A_FRAME) as usize);
    format!("SET {KEY} {}\r\n{gets}", VALUE.escape_ascii()).into_bytes()
}
