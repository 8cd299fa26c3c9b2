//! Records, parameters and results of any type that serde can carry.
//!
//! `u64` has a plain form and serde's too, and the plain one must win. Rust has no specialization,
//! so the glue lets method lookup choose: it tries a [`Probe`] behind the most references first.

use alloc::format;
use alloc::vec::Vec;
use core::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{POSTCARD_MARK, decode, encode};
use crate::output::Output;
use crate::param::Param;
use crate::wire::{Sink, tag};
use crate::{Args, Db, Error, Result, Table};

impl Db {
    /// Reads a record that [`save`](Self::save) has stored. It fails if that is not a `T`.
    pub async fn load<T: DeserializeOwned>(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<T>> {
        self.get(table, key).await.map(|record| decode(&record)).transpose()
    }

    /// Stores a value as postcard, with no expiry.
    pub fn save<T: Serialize + ?Sized>(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: &T,
    ) -> Result<()> {
        encode(value).map(|bytes| self.set(table, key, bytes))
    }

    /// The same for a record that is absent from `unix_ms` on.
    pub fn save_until<T: Serialize + ?Sized>(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: &T,
        unix_ms: u64,
    ) -> Result<()> {
        encode(value).map(|bytes| self.set_until(table, key, bytes, unix_ms))
    }
}

/// Stands for the type of a parameter or a result, which the glue cannot name.
pub struct Probe<T>(PhantomData<T>);

impl<T> Probe<T> {
    #[allow(clippy::new_without_default, reason = "only the glue makes one")]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// For a call that is never made, from which `T` is inferred.
    pub fn any(&self) -> T {
        unreachable!()
    }

    pub fn of_output(_: &impl Future<Output = T>) -> Self {
        Self::new()
    }
}

pub struct Plain;
pub struct Fallible;
pub struct Typed;

macro_rules! choices {
    ($($name:ident::$method:ident -> $choice:ident for [$($generics:tt)*] $probe:ty;)*) => {$(
        pub trait $name {
            fn $method(&self) -> $choice {
                $choice
            }
        }
        impl<$($generics)*> $name for $probe {}
    )*};
}

choices! {
    PlainParam::decoder -> Plain for [T: Param] &Probe<T>;
    TypedParam::decoder -> Typed for [T] Probe<T>;
    PlainOutput::encoder -> Plain for [T: Output] &&Probe<T>;
    FallibleOutput::encoder -> Fallible for [T, E: Into<Error>] &Probe<Result<T, E>>;
    TypedOutput::encoder -> Typed for [T] Probe<T>;
}

impl Plain {
    #[inline]
    pub fn take<T: Param>(self, args: &mut Args, name: &str) -> Result<T> {
        T::take(args, name)
    }

    #[inline]
    pub fn wrap<F: Future>(self, _: &Db, call: F) -> F {
        call
    }
}

impl Fallible {
    pub async fn wrap<T: Serialize, E: Into<Error>>(
        self,
        db: &Db,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<Encoded> {
        Encoded::new(db, &call.await.map_err(Into::into)?)
    }
}

impl Typed {
    pub fn take<T: Deserialize<'static>>(self, args: &mut Args, name: &str) -> Result<T> {
        let bytes: &'static [u8] = Param::take(args, name)?;
        let parsed = match bytes.split_first() {
            Some((&POSTCARD_MARK, rest)) => decode(rest),
            _ => serde_json::from_slice(bytes)
                .map_err(|cause| format!("it is not the JSON expected: {cause}").into()),
        };
        parsed.map_err(|error| format!("argument `{name}`: {}", error.message()).into())
    }

    pub async fn wrap<T: Serialize>(
        self,
        db: &Db,
        call: impl Future<Output = T>,
    ) -> Result<Encoded> {
        Encoded::new(db, &call.await)
    }
}

/// A result under its tag: postcard for a caller that has the type, and JSON for any other.
pub struct Encoded(u8, Vec<u8>);

impl Encoded {
    fn new<T: Serialize>(db: &Db, value: &T) -> Result<Self> {
        Ok(match db.is_caller_typed() {
            true => Self(tag::BYTES, encode(value)?),
            false => Self(
                tag::JSON,
                serde_json::to_vec(value)
                    .map_err(|cause| format!("the result has no JSON form: {cause}"))?,
            ),
        })
    }
}

impl Output for Encoded {
    fn encode(self, sink: &mut impl Sink) -> Result<()> {
        sink.string(self.0, &self.1);
        Ok(())
    }
}
