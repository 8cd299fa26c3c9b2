//! The fastest server there can be over TCP: it spins on its sockets and sends back what it reads.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use anyhow::Result;

/// Prints `ready` and its address, and serves until it is killed. With no client it sleeps.
pub fn serve() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("ready {}", listener.local_addr()?);
    // Another thread accepts, so that the loop makes no system call but reads and writes.
    let (sender, accepted) = mpsc::channel();
    std::thread::spawn(move || listener.incoming().try_for_each(|stream| sender.send(stream)));
    let (mut streams, mut buffer) = (Vec::new(), vec![0; 256 << 10]);
    loop {
        let new =
            if streams.is_empty() { Some(accepted.recv()?) } else { accepted.try_recv().ok() };
        if let Some(stream) = new.transpose()? {
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            streams.push(stream);
        }
        streams.retain(|stream| echo(stream, &mut buffer).is_ok());
    }
}

fn echo(mut stream: &TcpStream, buffer: &mut [u8]) -> io::Result<()> {
    let read = moved(stream.read(buffer))?;
    let mut unsent = &buffer[..read];
    while !unsent.is_empty() {
        unsent = &unsent[moved(stream.write(unsent))?..];
    }
    Ok(())
}

fn moved(bytes: io::Result<usize>) -> io::Result<usize> {
    match bytes {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        bytes => bytes,
    }
}
