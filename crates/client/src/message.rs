//! What the connection must know of a request: its size, and whether it may be sent twice.

use tenon_protocol::control::Command;
use tenon_protocol::limits::{KEY_BYTES, REQUEST_BYTES, VALUE_BYTES};
use tenon_protocol::{Operation, Request, Step};

use crate::{Error, ErrorKind, Result};

/// More than the fields of fixed size take in any request or step.
pub(crate) const FIXED_BYTES: usize = 40;

/// What goes into one frame.
#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    /// Joins the open batch.
    Operation(Operation<'a>),
    /// Encoded requests, whose ids and sessions are still to be filled in.
    Pipeline(&'a [u8]),
    Control(&'a Command),
}

/// One request or one pipeline, within the limits.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub body: Body<'a>,
    pub requests: usize,
    /// No less than its encoding takes.
    pub bytes: usize,
    /// It changes nothing, so it may be sent again when its reply is lost.
    pub repeatable: bool,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn operation(operation: Operation<'a>) -> Result<Self> {
        let (bytes, repeatable) = match operation {
            Operation::Get { key, .. } | Operation::GetRecord { key, .. } => {
                (key_bytes(key)?, true)
            }
            Operation::GetMany { mut keys, .. } => {
                let bytes = request_bytes(keys.as_bytes().len())?;
                keys.try_for_each(|key| key_bytes(key).map(drop))?;
                (bytes, true)
            }
            Operation::Scan { slots, .. } => (slots.len(), true),
            Operation::Put { key, value, .. } => (key_bytes(key)? + value_bytes(value)?, false),
            Operation::Delete { key, .. }
            | Operation::Increment { key, .. }
            | Operation::Expire { key, .. } => (key_bytes(key)?, false),
            Operation::Commit { mut steps } => {
                (steps.as_bytes().len(), steps.all(|step| matches!(step, Step::Check { .. })))
            }
            Operation::Call { function, args, manner } => {
                (function.len() + args.as_bytes().len() + manner.once.map_or(0, <[u8]>::len), false)
            }
        };
        let bytes = request_bytes(bytes + FIXED_BYTES)?;
        Ok(Self { body: Body::Operation(operation), requests: 1, bytes, repeatable })
    }

    pub fn show_routes() -> Self {
        Self::control(&Command::ShowRoutes).expect("it is within the limits")
    }

    #[inline]
    pub fn is_sign_in(&self) -> bool {
        matches!(self.body, Body::Control(Command::SignIn { .. }))
    }

    /// Whether the server will let it take effect only once, however often it is sent.
    pub fn is_keyed(&self) -> bool {
        matches!(self.body, Body::Operation(Operation::Call { manner, .. }) if manner.once.is_some())
    }
}

/// The requests of a [`Body::Pipeline`].
pub(crate) fn requests_of(mut encoded: &[u8]) -> impl Iterator<Item = Request<'_>> {
    std::iter::from_fn(move || (!encoded.is_empty()).then(|| take_request(&mut encoded)))
}

/// Takes the first of them off.
pub(crate) fn take_request<'a>(encoded: &mut &'a [u8]) -> Request<'a> {
    Request::decode(encoded).expect("a pipeline encoded it")
}

/// Appends a step to a commit, if both stay within the limits.
pub(crate) fn encode_step(step: Step, out: &mut Vec<u8>) -> Result<()> {
    let bytes = match step {
        Step::Check { key, .. } | Step::Delete { key, .. } => key_bytes(key)?,
        Step::Put { key, value, .. } => key_bytes(key)? + value_bytes(value)?,
    };
    within("a transaction", out.len() + bytes, REQUEST_BYTES)?;
    step.encode(out);
    Ok(())
}

#[inline]
fn key_bytes(key: &[u8]) -> Result<usize> {
    within("a key", key.len(), KEY_BYTES)
}

#[inline]
fn value_bytes(value: &[u8]) -> Result<usize> {
    within("a value", value.len(), VALUE_BYTES)
}

#[inline]
pub(crate) fn request_bytes(bytes: usize) -> Result<usize> {
    within("a request", bytes, REQUEST_BYTES)
}

#[inline]
pub(crate) fn within(what: &str, bytes: usize, limit: usize) -> Result<usize> {
    if bytes <= limit { Ok(bytes) } else { Err(over_limit(what, bytes, limit)) }
}

#[cold]
fn over_limit(what: &str, bytes: usize, limit: usize) -> Error {
    Error::new(ErrorKind::Limit, format!("{what} of {bytes} bytes is over the limit of {limit}"))
}
