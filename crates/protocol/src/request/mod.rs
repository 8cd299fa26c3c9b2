//! Requests on records and calls, as they lie one after another in a batch.
//!
//! ```text
//! 0        1         3    7
//! | opcode | session | id | the operation's fields ...
//! ```

mod steps;

use std::time::{Duration, SystemTime};

pub use self::steps::{Step, Steps};
use crate::reader::Reader;
use crate::{Error, List, Sink, Table};

/// Pairs a reply with its request. The client chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u32);

impl RequestId {
    /// No request may use this id. An error under it is the server's reason for hanging up. If that is
    /// [`StaleView`](crate::ErrorKind::StaleView), no unanswered request has changed anything.
    pub const CONNECTION: Self = Self(u32::MAX);
}

/// One sign-in on a connection. The client chooses the number when it signs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session(pub u16);

/// When a record becomes absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    /// It stays until it is deleted.
    #[default]
    Never,
    /// At this many milliseconds since the Unix epoch.
    AtMs(u64),
    /// This many milliseconds after the server runs the request.
    AfterMs(u64),
}

impl From<Duration> for Expiry {
    /// Rounds up to a whole millisecond.
    fn from(delay: Duration) -> Self {
        Self::AfterMs(whole_ms(delay))
    }
}

impl From<SystemTime> for Expiry {
    /// Rounds up to a whole millisecond.
    fn from(time: SystemTime) -> Self {
        Self::AtMs(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, whole_ms))
    }
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// What a request asks for, with the value that answers it.
///
/// A version is never 0, so 0 stands for "absent".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Operation<'a> {
    /// Answers with the bytes, or none.
    Get { table: Table, key: &'a [u8] },
    /// Answers with the list (bytes, version, expiry time or none), or none.
    GetRecord { table: Table, key: &'a [u8] },
    /// Answers with a list of bytes or none for each key, all read at one instant.
    GetMany { table: Table, keys: List<'a> },
    /// Answers with the new version. With `if_version`, any other version is a conflict.
    Put { table: Table, key: &'a [u8], value: &'a [u8], expiry: Expiry, if_version: Option<u64> },
    /// Answers with whether there was a record.
    Delete { table: Table, key: &'a [u8] },
    /// Adds to a decimal `i64`, 0 if absent, keeps its expiry, and answers with the sum.
    Increment { table: Table, key: &'a [u8], delta: i64 },
    /// Sets or clears a record's expiry, and answers with whether there was a record.
    Expire { table: Table, key: &'a [u8], expiry: Expiry },
    /// Answers with the list (next cursor or none, list of (key, bytes or none)). A scan starts at
    /// cursor 0. A page has at most about `limit` records, and may be empty before the end.
    ///
    /// With no `table` it walks them all, and each record is (key, bytes or none, table, expiry
    /// time or none).
    ///
    /// It has the records of `slots`, as [`Slots::to_bytes`](crate::Slots::to_bytes) gives them, or of all if that is
    /// empty. The node must own those. A cursor holds on every node of a cluster.
    Scan { table: Option<Table>, slots: &'a [u8], cursor: u64, limit: u32, with_values: bool },
    /// Takes all steps in one transaction and answers with unit, or takes none: a conflict.
    Commit { steps: Steps<'a> },
    /// Runs `extension.function`, and answers with its result. The first argument routes it.
    Call { function: &'a [u8], args: List<'a>, manner: Manner<'a> },
}

/// How a call is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Manner<'a> {
    /// Whether a result of one of the extension's own types is to be postcard, and not JSON.
    pub is_typed: bool,
    /// An idempotency key.
    pub once: Option<&'a [u8]>,
    /// How long ago a call that is being sent again was first sent. Its waits count from then.
    pub waited_ms: u32,
}

impl<'a> Manner<'a> {
    const TYPED: u8 = 1;
    const ONCE: u8 = 2;
    const WAITED: u8 = 4;

    fn encode(self, out: &mut Vec<u8>) {
        let waited_ms = Some(self.waited_ms).filter(|ms| *ms > 0);
        out.push(
            u8::from(self.is_typed) * Self::TYPED
                + u8::from(self.once.is_some()) * Self::ONCE
                + u8::from(waited_ms.is_some()) * Self::WAITED,
        );
        self.once.into_iter().for_each(|key| out.item(key));
        out.extend(waited_ms.into_iter().flat_map(u32::to_le_bytes));
    }

    #[inline]
    fn read(input: &mut Reader<'a>) -> Option<Self> {
        let known = 1..=Self::TYPED | Self::ONCE | Self::WAITED;
        let flags = input.u8().filter(|flags| known.contains(flags))?;
        let once = if flags & Self::ONCE == 0 { None } else { Some(input.bytes()?) };
        let waited_ms =
            if flags & Self::WAITED == 0 { 0 } else { input.u32().filter(|ms| *ms > 0)? };
        Some(Self { is_typed: flags & Self::TYPED != 0, once, waited_ms })
    }
}

/// One operation, for one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// The id that the reply will carry.
    pub id: RequestId,
    /// The tenant that asks.
    pub session: Session,
    /// What it asks for.
    pub operation: Operation<'a>,
}

mod opcode {
    pub const GET: u8 = 1;
    pub const GET_RECORD: u8 = 2;
    pub const GET_MANY: u8 = 3;
    pub const PUT: u8 = 4;
    pub const PUT_IF_VERSION: u8 = 5;
    pub const DELETE: u8 = 6;
    pub const INCREMENT: u8 = 7;
    pub const EXPIRE: u8 = 8;
    pub const SCAN: u8 = 9;
    pub const COMMIT: u8 = 10;
    pub const CALL: u8 = 11;
    /// Only as a step of a commit.
    pub const CHECK: u8 = 12;
    pub const CALL_WITH: u8 = 13;
}

impl<'a> Request<'a> {
    /// Appends the request to the body of a batch or a pipeline.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let [s0, s1] = self.session.0.to_le_bytes();
        let [i0, i1, i2, i3] = self.id.0.to_le_bytes();
        let start = |out: &mut Vec<u8>, opcode| out.write(&[opcode, s0, s1, i0, i1, i2, i3]);
        let keyed = |out: &mut Vec<u8>, opcode, table, key| {
            start(out, opcode);
            write_key(out, table, key);
        };
        match self.operation {
            Operation::Get { table, key } => keyed(out, opcode::GET, table, key),
            Operation::GetRecord { table, key } => keyed(out, opcode::GET_RECORD, table, key),
            Operation::GetMany { table, keys } => {
                keyed(out, opcode::GET_MANY, table, keys.as_bytes());
            }
            Operation::Put { table, key, value, expiry, if_version } => {
                keyed(out, if_version.map_or(opcode::PUT, |_| opcode::PUT_IF_VERSION), table, key);
                out.item(value);
                expiry.encode(out);
                out.extend(if_version.into_iter().flat_map(u64::to_le_bytes));
            }
            Operation::Delete { table, key } => keyed(out, opcode::DELETE, table, key),
            Operation::Increment { table, key, delta } => {
                keyed(out, opcode::INCREMENT, table, key);
                out.write(&delta.to_le_bytes());
            }
            Operation::Expire { table, key, expiry } => {
                keyed(out, opcode::EXPIRE, table, key);
                expiry.encode(out);
            }
            Operation::Scan { table, slots, cursor, limit, with_values } => {
                start(out, opcode::SCAN);
                out.push(table.is_some().into());
                out.extend(table.into_iter().flat_map(|table| table.number().to_le_bytes()));
                out.write(&cursor.to_le_bytes());
                out.write(&limit.to_le_bytes());
                out.push(with_values.into());
                out.item(slots);
            }
            Operation::Commit { steps } => {
                start(out, opcode::COMMIT);
                out.item(steps.as_bytes());
            }
            Operation::Call { function, args, manner } => {
                let is_plain = manner == Manner::default();
                start(out, if is_plain { opcode::CALL } else { opcode::CALL_WITH });
                out.item(function);
                out.item(args.as_bytes());
                if !is_plain {
                    manner.encode(out);
                }
            }
        }
    }

    /// Takes the next request off the front of a batch's body.
    #[inline(always)]
    pub fn decode(body: &mut &'a [u8]) -> Result<Self, Error> {
        let mut input = Reader(body);
        let request = Self::read(&mut input).ok_or_else(|| Error::malformed("request"))?;
        *body = input.0;
        Ok(request)
    }

    /// The same where only its size matters. Returns false if `body` starts with no whole request.
    pub(crate) fn skip(body: &mut &'a [u8]) -> bool {
        let mut input = Reader(body);
        Self::read(&mut input).inspect(|_| *body = input.0).is_some()
    }

    #[inline(always)]
    fn read(input: &mut Reader<'a>) -> Option<Self> {
        let [opcode, s0, s1, i0, i1, i2, i3] = input.array()?;
        let operation = match opcode {
            opcode::GET => Operation::Get { table: input.table()?, key: input.bytes()? },
            opcode::GET_RECORD => {
                Operation::GetRecord { table: input.table()?, key: input.bytes()? }
            }
            opcode::GET_MANY => Operation::GetMany { table: input.table()?, keys: input.list()? },
            opcode::PUT | opcode::PUT_IF_VERSION => Operation::Put {
                table: input.table()?,
                key: input.bytes()?,
                value: input.bytes()?,
                expiry: Expiry::read(input)?,
                if_version: if opcode == opcode::PUT { None } else { Some(input.u64()?) },
            },
            opcode::DELETE => Operation::Delete { table: input.table()?, key: input.bytes()? },
            opcode::INCREMENT => Operation::Increment {
                table: input.table()?,
                key: input.bytes()?,
                delta: i64::from_le_bytes(input.array()?),
            },
            opcode::EXPIRE => Operation::Expire {
                table: input.table()?,
                key: input.bytes()?,
                expiry: Expiry::read(input)?,
            },
            opcode::SCAN => Operation::Scan {
                table: if input.u8()? == 0 { None } else { Some(input.table()?) },
                cursor: input.u64()?,
                limit: input.u32()?,
                with_values: input.u8()? != 0,
                slots: input.bytes()?,
            },
            opcode::COMMIT => Operation::Commit { steps: Steps::new(input.bytes()?)? },
            opcode::CALL | opcode::CALL_WITH => Operation::Call {
                function: input.bytes()?,
                args: input.list()?,
                manner: if opcode == opcode::CALL {
                    Manner::default()
                } else {
                    Manner::read(input)?
                },
            },
            _ => return None,
        };
        let id = RequestId(u32::from_le_bytes([i0, i1, i2, i3]));
        Some(Self { id, session: Session(u16::from_le_bytes([s0, s1])), operation })
    }
}

#[inline]
fn write_key(out: &mut Vec<u8>, table: Table, key: &[u8]) {
    out.write(&table.number().to_le_bytes());
    out.item(key);
}

impl Expiry {
    #[inline]
    fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Never => out.push(0),
            Self::AtMs(unix_ms) => out.scalar(1, unix_ms.to_le_bytes()),
            Self::AfterMs(delay_ms) => out.scalar(2, delay_ms.to_le_bytes()),
        }
    }

    #[inline]
    fn read(input: &mut Reader) -> Option<Self> {
        match input.u8()? {
            0 => Some(Self::Never),
            1 => input.u64().map(Self::AtMs),
            2 => input.u64().map(Self::AfterMs),
            _ => None,
        }
    }
}
