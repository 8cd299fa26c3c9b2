//! Arguments, results and records of a type that a client shares with an extension.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_sdk::codec::{self, POSTCARD_MARK};

use crate::{Arg, Error, ErrorKind, FromValue, Sink, ValueReader};

/// Sends a value that has serde's derives as an argument, or reads the whole of a result as one.
///
/// Both travel as postcard. A caller that does not use this gives JSON, and gets JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Typed<T>(pub T);

impl<T: Serialize> Typed<T> {
    /// The record that an extension's `db.save` stores for the value.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        codec::encode(&self.0).map_err(|error| Error::new(ErrorKind::Invalid, error.message()))
    }
}

impl<T: DeserializeOwned> Typed<T> {
    /// Reads a record as an extension's `db.load` does.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        codec::decode(bytes)
            .map(Self)
            .map_err(|error| Error::new(ErrorKind::UnexpectedType, error.message()))
    }
}

impl<T: Serialize> Arg for Typed<T> {
    /// What postcard cannot hold is sent as nothing, which the function then refuses.
    fn encode(&self, out: &mut Vec<u8>) {
        out.item(&codec::encode_onto(&self.0, vec![POSTCARD_MARK]).unwrap_or_default());
    }
}

impl<T: DeserializeOwned> FromValue for Typed<T> {
    const IS_TYPED: bool = true;

    fn read(input: &mut ValueReader) -> Result<Self, Error> {
        Self::from_bytes(input.bytes()?)
    }
}
