//! What a peer needs to attach, and how each side proves that it knows the secret without telling it.
//!
//! ```text
//! peer -> host   nonce (16 bytes), HMAC-SHA-256 of "peer" and the nonce (32 bytes)
//! host -> peer   HMAC-SHA-256 of "host" and the nonce (32 bytes)
//! ```

use std::fmt;
use std::net::SocketAddr;

use ring::hmac;
use serde::{Deserialize, Serialize};

const NONCE_BYTES: usize = 16;
pub(crate) const PROOF_BYTES: usize = 32;
pub(crate) const REQUEST_BYTES: usize = NONCE_BYTES + PROOF_BYTES;

/// The sides' labels hold the version of all that they exchange, so that two versions never attach.
const PEER: &[u8] = b"tenon fabric 1 peer";
const HOST: &[u8] = b"tenon fabric 1 host";

/// Lets whoever holds it read all of a host's regions. Carry it only over an authenticated link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) place: Place,
    pub(crate) secret: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Place {
    /// The name of an abstract Unix socket.
    SharedMemory(String),
    Verbs(SocketAddr),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub fn new() -> Self {
        Self(random())
    }

    /// What a peer opens with.
    pub fn request(&self) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = random();
        [&nonce, self.sign(PEER, &nonce).as_ref()].concat()
    }

    /// The host's proof, if the request is from a holder of the secret. Padding is ignored.
    pub fn admit(&self, request: &[u8]) -> Option<hmac::Tag> {
        let (nonce, proof) = request.get(..REQUEST_BYTES)?.split_at(NONCE_BYTES);
        self.verify(PEER, nonce, proof).then(|| self.sign(HOST, nonce))
    }

    /// Whether `answer` starts with the host's proof for this peer's `request`.
    pub fn is_answered(&self, request: &[u8], answer: &[u8]) -> bool {
        let proof = answer.get(..PROOF_BYTES);
        proof.is_some_and(|proof| self.verify(HOST, &request[..NONCE_BYTES], proof))
    }

    fn sign(&self, side: &[u8], nonce: &[u8]) -> hmac::Tag {
        hmac::sign(&self.key(), &[side, nonce].concat())
    }

    fn verify(&self, side: &[u8], nonce: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.key(), &[side, nonce].concat(), proof).is_ok()
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has random numbers");
    bytes
}
