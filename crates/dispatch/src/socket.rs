//! A connection's socket, with or without TLS. It never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection};

/// Several times what rustls takes of our replies before it refuses more.
const MOST_RECORD_BYTES: usize = 256 << 10;

/// A read takes records from the socket this often at most, since they may hold no bytes for us.
const MOST_RECORD_READS: usize = 64;

pub struct Socket {
    tcp: TcpStream,
    tls: Option<Box<Mutex<ServerConnection>>>,
}

impl Socket {
    pub fn new(tcp: TcpStream, tls: Option<&Arc<ServerConfig>>) -> io::Result<Self> {
        tcp.set_nonblocking(true)?;
        tcp.set_nodelay(true)?;
        let tls = tls.cloned().map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        Ok(Self { tcp, tls: tls.map(|tls| Box::new(Mutex::new(tls))) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.tcp.as_raw_fd()
    }

    /// The peer's, and its own.
    pub fn addresses(&self) -> Option<[SocketAddr; 2]> {
        Some([self.tcp.peer_addr().ok()?, self.tcp.local_addr().ok()?])
    }

    /// The most that TCP sends in one segment.
    pub fn segment_bytes(&self) -> Option<usize> {
        socket2::SockRef::from(&self.tcp).tcp_mss().ok().map(|bytes| bytes as usize)
    }

    /// Whether a read that does not fill its buffer has taken all that had come.
    pub fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    /// Tells the peer that nothing more will come, though other threads may still hold the socket.
    pub fn shut(&self) {
        if let Some(tls) = &self.tls {
            let mut tls = tls.lock();
            tls.send_close_notify();
            _ = self.send_records(&mut tls);
        }
        _ = self.tcp.shutdown(std::net::Shutdown::Write);
    }

    /// Takes what has come off the socket, without making sense of it.
    pub fn discard(&self, scratch: &mut [u8]) -> io::Result<usize> {
        (&self.tcp).read(scratch)
    }

    fn send_records(&self, tls: &mut ServerConnection) -> io::Result<()> {
        while tls.wants_write() {
            tls.write_tls(&mut &self.tcp)?;
        }
        Ok(())
    }

    /// Takes one read's worth of records, and answers those of a handshake.
    fn receive_records(&self, tls: &mut ServerConnection) -> io::Result<()> {
        tls.read_tls(&mut &self.tcp)?;
        let outcome = tls.process_new_packets().map(drop).map_err(io::Error::other);
        match self.send_records(tls) {
            // A peer that asks for answers and reads none would have them pile up.
            Err(_)
                if tls
                    .process_new_packets()
                    .is_ok_and(|it| it.tls_bytes_to_write() > MOST_RECORD_BYTES) =>
            {
                Err(ErrorKind::OutOfMemory.into())
            }
            _ => outcome,
        }
    }
}

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&self.tcp).read(buffer) };
        let (mut tls, mut filled) = (tls.lock(), 0);
        for _ in 0..MOST_RECORD_READS {
            let outcome = match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => return Ok(filled),
                // Frames say where they end, so nothing is lost with a missing goodbye.
                Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => return Ok(filled),
                Ok(count) => {
                    filled += count;
                    Ok(())
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.receive_records(&mut tls)
                }
                Err(cause) => Err(cause),
            };
            match outcome {
                Err(cause) if filled == 0 || cause.kind() != ErrorKind::WouldBlock => {
                    return Err(cause);
                }
                Ok(()) if filled < buffer.len() => {}
                _ => break,
            }
        }
        if filled > 0 { Ok(filled) } else { Err(ErrorKind::Interrupted.into()) }
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&self.tcp).write(bytes) };
        let mut tls = tls.lock();
        self.send_records(&mut tls)?;
        let taken = tls.writer().write(bytes)?;
        match self.send_records(&mut tls) {
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => Err(cause),
            _ if taken == 0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_ref().map_or(Ok(()), |tls| self.send_records(&mut tls.lock()))
    }
}
