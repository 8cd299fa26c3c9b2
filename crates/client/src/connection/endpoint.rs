//! Where the server is, and a stream of bytes to it, with or without TLS.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Error, ErrorKind, Options, Result, Tls, Url};

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub address: String,
    /// Whether each connection opens a datagram channel.
    pub is_udp: bool,
    tls: Option<Tls>,
}

pub(super) type Reader = Box<dyn AsyncRead + Send + Unpin>;

pub(super) struct Writer(Box<dyn AsyncWrite + Send + Unpin>);

impl Endpoint {
    pub fn new(url: &Url, options: &Options) -> Result<Self> {
        let is_udp = url.is_udp && !url.is_tls;
        Ok(Self { address: url.address.clone(), is_udp, tls: Tls::for_url(url, options)? })
    }

    /// Another node of the same cluster.
    pub fn for_node(&self, address: &str) -> Result<Self> {
        let tls = self.tls.as_ref().map(|tls| tls.for_node(address)).transpose()?;
        Ok(Self { address: address.to_owned(), is_udp: self.is_udp, tls })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Also gives the address that it has reached.
    pub(super) async fn connect(&self) -> Result<((Reader, Writer), SocketAddr)> {
        let stream = TcpStream::connect(&self.address).await.map_err(unavailable)?;
        stream.set_nodelay(true).map_err(unavailable)?;
        let server = stream.peer_addr().map_err(unavailable)?;
        let halves = match &self.tls {
            Some(tls) => boxed(tokio::io::split(tls.connect(stream).await?)),
            None => boxed(stream.into_split()),
        };
        Ok((halves, server))
    }
}

fn boxed(
    (reader, writer): (
        impl AsyncRead + Send + Unpin + 'static,
        impl AsyncWrite + Send + Unpin + 'static,
    ),
) -> (Reader, Writer) {
    (Box::new(reader), Writer(Box::new(writer)))
}

impl Writer {
    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        // TLS keeps what the socket did not take at once.
        self.0.flush().await
    }
}

pub(super) fn unavailable(cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, cause.to_string())
}
