//! The bytes of a TCP connection that never blocks, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::Result;
use rustls::ClientConnection;
use tenon_client::Tls;

/// `rustls::StreamOwned` would not do: it reads nothing while it cannot write, and a server that
/// holds requests back waits for its replies to be read.
pub struct Stream {
    tcp: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    pub fn connect(address: &str, tls: Option<&Tls>, timeout: Duration) -> Result<Self> {
        let mut tcp = Err(io::Error::other("the host has no address"));
        for address in address.to_socket_addrs()? {
            tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let mut tcp = tcp?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(timeout))?;
        let tls = tls.map(|tls| tls.connect_blocking(&mut tcp)).transpose()?.map(Box::new);
        tcp.set_nonblocking(true)?;
        Ok(Self { tcp, tls })
    }

    pub fn server(&self) -> io::Result<SocketAddr> {
        self.tcp.peer_addr()
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.write(bytes) };
        let taken = tls.writer().write(bytes)?;
        send_records(tls, &mut self.tcp)?;
        if taken == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(taken) }
    }

    /// It also sends what an earlier write has left with TLS, since a reply may wait for that.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.read(buffer) };
        send_records(tls, &mut self.tcp)?;
        while tls.wants_read() && tls.read_tls(&mut self.tcp)? > 0 {
            tls.process_new_packets().map_err(io::Error::other)?;
        }
        tls.reader().read(buffer)
    }
}

/// Sends as much as the kernel takes.
fn send_records(tls: &mut ClientConnection, tcp: &mut TcpStream) -> io::Result<()> {
    while tls.wants_write() {
        match tls.write_tls(tcp) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            sent => _ = sent?,
        }
    }
    Ok(())
}
