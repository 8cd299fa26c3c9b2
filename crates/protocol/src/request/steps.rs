//! The checks and writes of a client's transaction.

use super::{Expiry, opcode, write_key};
use crate::reader::Reader;
use crate::{Sink, Table};

/// One part of an [`Operation::Commit`](super::Operation::Commit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Step<'a> {
    /// The record must have this version, or be absent if it is 0. Checks come before writes.
    Check { table: Table, key: &'a [u8], version: u64 },
    /// Stores a record.
    Put { table: Table, key: &'a [u8], value: &'a [u8], expiry: Expiry },
    /// Removes a record, if there is one.
    Delete { table: Table, key: &'a [u8] },
}

impl<'a> Step<'a> {
    /// The key of its record.
    pub(crate) fn key(self) -> &'a [u8] {
        let (Self::Check { key, .. } | Self::Put { key, .. } | Self::Delete { key, .. }) = self;
        key
    }

    /// Appends the step to bytes that [`Steps::new`] will take.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Check { table, key, version } => {
                out.push(opcode::CHECK);
                write_key(out, table, key);
                out.write(&version.to_le_bytes());
            }
            Self::Put { table, key, value, expiry } => {
                out.push(opcode::PUT);
                write_key(out, table, key);
                out.item(value);
                expiry.encode(out);
            }
            Self::Delete { table, key } => {
                out.push(opcode::DELETE);
                write_key(out, table, key);
            }
        }
    }
}

/// Encoded [`Step`]s, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steps<'a>(Reader<'a>);

impl<'a> Steps<'a> {
    /// Checks that `encoded` holds whole steps only.
    pub fn new(encoded: &'a [u8]) -> Option<Self> {
        let mut rest = Self(Reader(encoded));
        while !rest.0.0.is_empty() {
            rest.next()?;
        }
        Some(Self(Reader(encoded)))
    }

    /// The encoded steps that are left.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0.0
    }
}

impl<'a> Iterator for Steps<'a> {
    type Item = Step<'a>;

    fn next(&mut self) -> Option<Step<'a>> {
        let input = &mut self.0;
        let (opcode, table, key) = (input.u8()?, input.table()?, input.bytes()?);
        match opcode {
            opcode::CHECK => Some(Step::Check { table, key, version: input.u64()? }),
            opcode::PUT => {
                Some(Step::Put { table, key, value: input.bytes()?, expiry: Expiry::read(input)? })
            }
            opcode::DELETE => Some(Step::Delete { table, key }),
            _ => None,
        }
    }
}
