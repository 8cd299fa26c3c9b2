//! A connection that keeps each reply as the bytes in which it came.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Two replies are equal only if their bytes are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reply {
    /// All of a scalar, or the first line of an array or a map.
    pub head: Vec<u8>,
    pub items: Vec<Reply>,
}

impl Reply {
    pub fn is(&self, bytes: &str) -> bool {
        self.head == bytes.as_bytes()
    }

    pub fn integer(&self) -> Option<i64> {
        str::from_utf8(self.head.strip_prefix(b":")?).ok()?.trim_end().parse().ok()
    }

    /// What a bulk string holds.
    pub fn bulk(&self) -> Option<&[u8]> {
        self.head.strip_prefix(b"$")?.splitn(2, |byte| *byte == b'\n').nth(1)?.strip_suffix(b"\r\n")
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.head))?;
        self.items.iter().try_for_each(|item| item.fmt(f))
    }
}

/// Bytes for a person to read: escaped, and cut if they are many.
pub fn shown(bytes: &[u8]) -> String {
    match bytes.split_at_checked(300) {
        Some((start, rest)) => format!("{}... {} more", start.escape_ascii(), rest.len()),
        None => bytes.escape_ascii().to_string(),
    }
}

/// A command as clients send it.
pub fn array(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn sign_in(address: SocketAddr, password: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        let mut connection = Self(BufReader::new(stream));
        let reply = connection.ask(&["AUTH", password]);
        assert!(reply.is("+OK\r\n"), "{reply}");
        connection
    }

    pub fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Reply {
        self.send(&array(words));
        self.reply()
    }

    /// If the server has hung up, the next reply says so.
    pub fn send(&mut self, bytes: &[u8]) {
        _ = self.0.get_mut().write_all(bytes);
    }

    /// A failure to read is a reply like any other, so that it shows as a difference.
    pub fn reply(&mut self) -> Reply {
        self.read().unwrap_or_else(|error| Reply {
            head: format!("(no reply: {error})").into_bytes(),
            items: Vec::new(),
        })
    }

    fn read(&mut self) -> io::Result<Reply> {
        let (mut head, mut items) = (Vec::new(), Vec::new());
        self.0.read_until(b'\n', &mut head)?;
        let (kind, rest) = head.split_first().ok_or(ErrorKind::UnexpectedEof)?;
        match (*kind, String::from_utf8_lossy(rest).trim_end().parse::<u64>()) {
            (b'$' | b'=', Ok(len)) => _ = self.0.by_ref().take(len + 2).read_to_end(&mut head)?,
            (kind @ (b'*' | b'~' | b'%'), Ok(len)) => {
                let len = if kind == b'%' { 2 * len } else { len };
                items = (0..len).map(|_| self.read()).collect::<Result<_, _>>()?;
            }
            _ => {}
        }
        Ok(Reply { head, items })
    }

    /// Sends last bytes, and returns all that comes until the server hangs up.
    pub fn finish(mut self, bytes: &[u8]) -> Vec<u8> {
        self.send(bytes);
        _ = self.0.get_ref().shutdown(Shutdown::Write);
        let mut replies = Vec::new();
        // A server that hangs up on bytes that it has not read resets the connection.
        if let Err(error) = self.0.read_to_end(&mut replies) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "after {}", shown(bytes));
        }
        replies
    }
}
