//! What the request path needs of a protocol: what a request is about, and the form of its reply.
//! Tenon's own is in `native.rs`, and Redis's in `door/`.

use std::sync::Arc;

use tenon_protocol::{Error, List, Manner, RequestId, Session, reply};
use tenon_resp::Protocol;
use tenon_runtime::{Invocation, Progress};
use tenon_store::engine::Key;
use tenon_store::{Expiry, Table, Version};

use crate::meter;
use crate::operation::{Executor, Unfinished};
use crate::tenants::Grant;
use crate::transact::encode_uint;

/// Reads the requests of a batch.
pub trait Codec: Copy {
    /// Takes the next request off the front of `batch`.
    fn decode<'a>(self, batch: &mut &'a [u8]) -> Result<Intent<'a>, Error>;

    /// Whether a request that it has decoded before counts against its tenant's rate.
    fn is_rated(self, encoded: &[u8]) -> bool;

    /// Whether such a request may run only while the node serves.
    fn needs_view(self, encoded: &[u8]) -> bool;

    /// Runs the first slice of such a request, if that has no shorter path. `key` is the one that it
    /// aims at.
    fn start(
        self,
        executor: &mut Executor,
        grant: &Arc<Grant>,
        request: (&[u8], Option<Key>),
        out: &mut Vec<u8>,
    ) -> Unfinished;
}

/// What is worth knowing of a request ahead of its turn.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub form: Form,
    pub session: Session,
    pub aim: Aim<'a>,
    /// Whether it may take long, though it is small, is not a call, and has a short reply.
    pub may_be_long: bool,
}

#[derive(Clone, Copy)]
pub enum Aim<'a> {
    Get(Table, &'a [u8]),
    Put(Table, &'a [u8], Put<'a>),
    /// Something else that reads this record, or writes it.
    Read(Table, &'a [u8]),
    Write(Table, &'a [u8]),
    Call(Calling<'a>),
    /// Nothing, but to be answered with these bytes, whoever asks.
    Say(&'a [u8]),
    /// It may change how the requests behind it are decoded.
    Settings,
    Other,
}

#[derive(Clone, Copy)]
pub struct Put<'a> {
    pub value: &'a [u8],
    pub expiry: Expiry,
    pub if_version: Option<Version>,
}

#[derive(Clone, Copy)]
pub struct Calling<'a> {
    pub function: &'a [u8],
    pub args: List<'a>,
    pub manner: Manner<'a>,
    pub is_read_only: bool,
}

impl<'a> Calling<'a> {
    #[inline(always)]
    pub fn invocation(self, routing_key: Option<&'a Key<'a>>) -> Invocation<'a> {
        Invocation {
            args: self.args,
            routing_key,
            is_read_only: self.is_read_only,
            manner: self.manner,
        }
    }
}

/// How a request is to be answered.
#[derive(Clone, Copy)]
pub enum Form {
    Native(RequestId),
    Door(Protocol),
}

impl Form {
    /// The reply to a get.
    #[inline(always)]
    pub fn value(self, out: &mut Vec<u8>, value: Option<&[u8]>) {
        match self {
            Self::Native(id) => reply::encode_bytes(out, id, value),
            Self::Door(protocol) => protocol.writer(out).optional(value),
        }
    }

    /// The reply to a put.
    #[inline]
    pub fn stored(self, out: &mut Vec<u8>, version: Version) {
        match self {
            Self::Native(id) => {
                let reply = reply::begin(out, id);
                encode_uint(out, version.0);
                reply.finish(out);
            }
            Self::Door(protocol) => protocol.writer(out).ok(),
        }
    }

    /// Runs a slice of a call, and appends the reply if that ends well. The function writes its result
    /// straight into a native reply, and into `scratch` for any other.
    #[inline(always)]
    pub fn result(
        self,
        (out, scratch): (&mut Vec<u8>, &mut Vec<u8>),
        run: impl FnOnce(&mut Vec<u8>) -> Progress,
    ) -> Progress {
        let start = out.len();
        let (reply, target) = match self {
            Self::Native(id) => (Some(reply::begin(out, id)), &mut *out),
            Self::Door(_) => (None, &mut *scratch),
        };
        let progress = run(target);
        match (&progress, reply, self) {
            (Progress::Ended(Ok(())), Some(reply), _) => reply.finish(out),
            (Progress::Ended(Ok(())), _, Self::Door(protocol)) => {
                if let Err(error) = protocol.writer(out).result(scratch) {
                    out.truncate(start);
                    self.error(out, &error);
                }
            }
            _ => out.truncate(start),
        }
        scratch.clear();
        progress
    }

    #[cold]
    pub fn error(self, out: &mut Vec<u8>, error: &Error) {
        meter::count_error(error.kind());
        match self {
            Self::Native(id) => reply::encode_error(out, id, error),
            Self::Door(protocol) => protocol.writer(out).refusal(&error.into()),
        }
    }
}
