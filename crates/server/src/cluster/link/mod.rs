//! Connections between nodes. Each carries one message and then its answer, over a blocking socket.
//!
//! A link begins with a TLS handshake in which both sides show the cluster's key. Each then sends a
//! hello, still encrypted, so that nobody else can decide how the link goes on.
//!
//! ```text
//! hello    | version u8 | is bulk u8 | wants encryption u8 |
//! message  | kind u8 | head's length u32 | body's length u32 | head | body |    little-endian
//! ```

mod acceptor;
mod dialer;
mod hello;
mod sockets;
mod stream;
#[cfg(test)]
mod tests;

pub use acceptor::Acceptor;
pub use dialer::Dialer;
pub use hello::{Encryption, Keys, PEER_NAME, Terms};

/// The kinds of a message that comes back. That of a question is its [`Topic`](super::Topic).
const ANSWER: u8 = 0x80;
const NOT_SERVED: u8 = 0x81;
