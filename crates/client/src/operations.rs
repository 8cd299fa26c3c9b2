//! The operations on records, and calls. Each is written once, here, and becomes a method of the
//! async client, of the blocking client and of a pipeline.

use std::time::{Duration, SystemTime};

use tenon_protocol::{List, Manner, Operation, Sink, limits};

use crate::{Client, Expiry, FromValue, Handle, IntoArgs, Pipeline, Result, ValueReader, blocking};

macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        fn $name:ident $(<$generic:ident>)? ($($arg:ident: $kind:ty),*) -> $result:ty
            = |$table:pat_param| $operation:expr;
    )*) => {
        /// Records and calls.
        impl Client {$(
            $(#[$doc])*
            pub async fn $name $(<$generic: FromValue>)? (&self, $($arg: $kind),*)
            -> Result<$result> {
                let $table = self.table;
                self.request($operation).await
            }
        )*}

        /// Records and calls.
        impl blocking::Client {$(
            $(#[$doc])*
            pub fn $name $(<$generic: FromValue>)? (&self, $($arg: $kind),*) -> Result<$result> {
                self.wait(self.inner.$name($($arg),*))
            }
        )*}

        /// Each of these adds a request, and returns the handle to its result.
        impl Pipeline {$(
            $(#[$doc])*
            pub fn $name $(<$generic: FromValue>)? (&mut self, $($arg: $kind),*)
            -> Handle<$result> {
                let $table = self.client.table;
                self.add($operation)
            }
        )*}
    };
}

operations! {
    /// Reads a value.
    fn get(key: impl AsRef<[u8]>) -> Option<Vec<u8>>
        = |table| Operation::Get { table, key: key.as_ref() };

    /// Reads a value with its version and expiry.
    fn get_record(key: impl AsRef<[u8]>) -> Option<Record>
        = |table| Operation::GetRecord { table, key: key.as_ref() };

    /// Reads several values at one instant, in the order of their keys.
    fn get_many(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Option<Vec<u8>>>
        = |table| Operation::GetMany { table, keys: List::checked(&encode_keys(keys)) };

    /// Stores a value that never expires, and returns its version.
    fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> u64
        = |table| PutOptions::default().put(table, key.as_ref(), value.as_ref());

    /// Stores a value that expires after a [`Duration`] or at a [`SystemTime`], and returns its
    /// version.
    fn put_expiring(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, expiry: impl Into<Expiry>)
        -> u64 = |table| PutOptions { expiry: expiry.into(), if_version: None }
            .put(table, key.as_ref(), value.as_ref());

    /// Stores a value if the record has `version`, where 0 means absent, and returns the new
    /// version. Otherwise it fails with [`Conflict`](crate::ErrorKind::Conflict).
    fn put_if_version(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, version: u64) -> u64
        = |table| PutOptions { expiry: Expiry::Never, if_version: Some(version) }
            .put(table, key.as_ref(), value.as_ref());

    /// Stores a value with any of an expiry and a condition, and returns its version.
    fn put_with(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> u64
        = |table| options.put(table, key.as_ref(), value.as_ref());

    /// Removes a record, and says whether there was one.
    fn delete(key: impl AsRef<[u8]>) -> bool
        = |table| Operation::Delete { table, key: key.as_ref() };

    /// Adds to a counter, which is a decimal `i64` and 0 if absent, and returns the sum. The
    /// record keeps its expiry.
    fn increment(key: impl AsRef<[u8]>, delta: i64) -> i64
        = |table| Operation::Increment { table, key: key.as_ref(), delta };

    /// Sets a record's expiry, or clears it with [`Expiry::Never`], and says whether there was a
    /// record.
    fn expire(key: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> bool
        = |table| Operation::Expire { table, key: key.as_ref(), expiry: expiry.into() };

    /// Runs `extension.function` as one transaction, and reads its result as a `T`.
    ///
    /// `args` is a tuple such as `("alice", "bob", 25)`, or a slice. Ask for a
    /// [`Value`](crate::Value) when the type of the result is not known, and use
    /// [`Typed`](crate::Typed) for the extension's own types.
    fn call<T>(function: &str, args: impl IntoArgs) -> T
        = |_| Operation::Call {
            function: function.as_bytes(),
            args: List::checked(&encode_args(args)),
            manner: Manner { is_typed: T::IS_TYPED, once: None, waited_ms: 0 },
        };

    /// The same under an idempotency key, of 1 to 256 bytes. If a call of this function has
    /// succeeded with `key` in the last 24 hours, that one's result is returned, or an error if it had
    /// other arguments. So outside a pipeline, the client sends it again when a connection is lost.
    fn call_once<T>(key: impl AsRef<[u8]>, function: &str, args: impl IntoArgs) -> T
        = |_| Operation::Call {
            function: function.as_bytes(),
            args: List::checked(&encode_args(args)),
            manner: Manner { is_typed: T::IS_TYPED, once: Some(key.as_ref()), waited_ms: 0 },
        };
}

/// A value with its version and expiry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The stored bytes.
    pub value: Vec<u8>,
    /// Rises with each write to the key, and is never 0.
    pub version: u64,
    /// When the record becomes absent, by the server's clock.
    pub expires_at: Option<SystemTime>,
}

impl FromValue for Record {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (value, version, expires_ms): (_, _, Option<u64>) = FromValue::read(input)?;
        let expires_at = expires_ms
            .and_then(|unix_ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms)));
        Ok(Self { value, version, expires_at })
    }
}

/// What [`Client::put_with`] adds to a put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PutOptions {
    /// When the record becomes absent.
    pub expiry: Expiry,
    /// The version that the record must have, where 0 means absent.
    pub if_version: Option<u64>,
}

impl PutOptions {
    #[inline]
    fn put<'a>(self, table: crate::Table, key: &'a [u8], value: &'a [u8]) -> Operation<'a> {
        Operation::Put { table, key, value, expiry: self.expiry, if_version: self.if_version }
    }
}

/// Stops once the request is sure to be refused, since an iterator need not end.
fn encode_keys(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut out = Vec::new();
    for key in keys {
        out.item(key.as_ref());
        if out.len() > limits::REQUEST_BYTES {
            break;
        }
    }
    out
}

#[inline]
fn encode_args(args: impl IntoArgs) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    args.encode(&mut out);
    out
}
