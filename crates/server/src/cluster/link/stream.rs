//! Sends and receives whole messages, by a deadline. Without encryption a body goes from its vector
//! to the kernel, and from there to a vector that was never filled.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv};
use socket2::{Socket, TcpKeepalive};
use tenon_cluster::Message;

/// The most that a head or a body may have.
const PART_BYTES: usize = 128 << 20;
const HEADER_BYTES: usize = 9;

/// A link to a machine that has gone ends after a quarter of a minute of silence.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(5))
    .with_interval(Duration::from_secs(2))
    .with_retries(5);

/// It is of no use after an error.
pub struct Stream {
    wire: Wire,
    tls: Option<Box<rustls::Connection>>,
}

struct Wire {
    socket: Arc<Socket>,
    deadline: Option<Instant>,
}

impl Stream {
    /// Does the handshake. `deadline` holds until another is set.
    pub fn open(
        socket: Arc<Socket>,
        mut tls: rustls::Connection,
        deadline: Instant,
    ) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        let mut wire = Wire { socket, deadline: Some(deadline) };
        while tls.is_handshaking() {
            tls.complete_io(&mut wire)?;
        }
        Ok(Self { wire, tls: Some(Box::new(tls)) })
    }

    /// Both sides must do so at the same point, with nothing on its way.
    pub fn end_encryption(&mut self) {
        self.tls = None;
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.wire.deadline = deadline;
    }

    /// Whether the other side, which owes nothing, is not known to have gone.
    pub fn is_sound(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        recv(&*self.wire.socket, &mut [0_u8], flags) == Err(Errno::AGAIN)
    }

    /// After an error the other side has not got the whole of it.
    pub fn send(&mut self, kind: u8, Message { head, body }: &Message) -> io::Result<()> {
        let mut header = [kind; HEADER_BYTES];
        header[1..5].copy_from_slice(&(checked(head.len())? as u32).to_le_bytes());
        header[5..].copy_from_slice(&(checked(body.len())? as u32).to_le_bytes());
        self.write(&mut [&header, &head[..], body].map(IoSlice::new))
    }

    pub fn receive(&mut self) -> io::Result<(u8, Message)> {
        let header = self.read(HEADER_BYTES)?;
        let len = |at: usize| {
            checked(u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte])) as usize)
        };
        Ok((header[0], Message { head: self.read(len(1)?)?, body: self.read(len(5)?)? }))
    }

    pub fn write(&mut self, mut parts: &mut [IoSlice]) -> io::Result<()> {
        while !parts.is_empty() {
            let count = match &mut self.tls {
                None => self.wire.write_vectored(parts)?,
                Some(tls) => {
                    let count = tls.writer().write_vectored(parts)?;
                    while tls.wants_write() {
                        tls.write_tls(&mut self.wire)?;
                    }
                    count
                }
            };
            IoSlice::advance_slices(&mut parts, count);
        }
        Ok(())
    }

    pub fn read(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        assert_eq!(bytes.capacity(), len, "more room would take in what follows");
        while bytes.len() < len {
            let count = match &mut self.tls {
                None => self.wire.wait(Socket::set_read_timeout, |socket| {
                    Ok(recv(socket, spare_capacity(&mut bytes), RecvFlags::WAITALL)?.0)
                }),
                Some(tls) => decrypt(tls, &mut self.wire, &mut bytes),
            };
            if count? == 0 {
                return Err(io::Error::new(
                    ErrorKind::UnexpectedEof,
                    "it has closed the connection",
                ));
            }
        }
        Ok(bytes)
    }
}

/// Adds to `bytes` within their capacity, and returns how many. None come at the end of the stream.
fn decrypt(
    tls: &mut rustls::Connection,
    wire: &mut Wire,
    bytes: &mut Vec<u8>,
) -> io::Result<usize> {
    loop {
        let mut reader = tls.reader();
        match reader.fill_buf() {
            Ok(chunk) => {
                let count = chunk.len().min(bytes.capacity() - bytes.len());
                bytes.extend_from_slice(&chunk[..count]);
                reader.consume(count);
                return Ok(count);
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(cause) => return Err(cause),
        }
        if tls.read_tls(wire)? == 0 {
            return Ok(0);
        }
        tls.process_new_packets().map_err(io::Error::other)?;
    }
}

fn checked(len: usize) -> io::Result<usize> {
    let too_long = || format!("a message of {len} bytes between nodes is over the limit");
    if len <= PART_BYTES {
        Ok(len)
    } else {
        Err(io::Error::new(ErrorKind::InvalidData, too_long()))
    }
}

/// The time until `deadline`, unless that has passed.
pub fn time_left(deadline: Instant) -> io::Result<Duration> {
    // A socket takes less than a microsecond to mean for ever.
    Some(deadline.saturating_duration_since(Instant::now()))
        .filter(|left| left.as_micros() > 0)
        .ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "it has not answered in time"))
}

impl Wire {
    fn wait(
        &self,
        set_timeout: fn(&Socket, Option<Duration>) -> io::Result<()>,
        mut transfer: impl FnMut(&Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            set_timeout(&self.socket, self.deadline.map(time_left).transpose()?)?;
            match transfer(&self.socket) {
                Err(it) if matches!(it.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Wire {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.wait(Socket::set_read_timeout, |mut socket| socket.read(bytes))
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL.bits() as i32;
        self.wait(Socket::set_write_timeout, |socket| socket.send_vectored_with_flags(parts, flags))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
