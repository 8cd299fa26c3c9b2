//! Turns what a function returns into an encoded value.

use alloc::string::String;
use alloc::vec::Vec;

use crate::wire::{Sink, tag};
use crate::{Error, ReadBuf, Reply, Result};

/// A type that a function can return.
#[diagnostic::on_unimplemented(
    message = "a function cannot return `{Self}`",
    label = "not a result type",
    note = "use `()`, `bool`, an integer but `u8`, a float, `String`, `Vec<u8>`, `ReadBuf`, \
            `Reply`, or an `Option`, `Vec`, tuple or `Result` of these, or derive `Serialize`"
)]
pub trait Output {
    /// Writes one value. An error at any depth fails the whole call.
    fn encode(self, sink: &mut impl Sink) -> Result<()>;
}

macro_rules! outputs {
    ($($($kind:ty),+ => |$value:pat_param, $sink:ident| $write:expr;)*) => {$($(
        #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "one body, many types")]
        impl Output for $kind {
            #[inline]
            fn encode(self, $sink: &mut impl Sink) -> Result<()> {
                let $value = self;
                $write;
                Ok(())
            }
        }
    )+)*};
}

// `u8` is left out so that `Vec<u8>` means bytes and not a list of numbers.
outputs! {
    () => |(), sink| sink.scalar(tag::UNIT, []);
    bool => |value, sink| sink.scalar(tag::BOOL, [u8::from(value)]);
    i8, i16, i32, i64, isize => |value, sink| sink.scalar(tag::INT, (value as i64).to_le_bytes());
    u16, u32, u64, usize => |value, sink| sink.scalar(tag::UINT, (value as u64).to_le_bytes());
    i128 => |value, sink| sink.scalar(tag::WIDE_INT, value.to_le_bytes());
    u128 => |value, sink| sink.scalar(tag::WIDE_UINT, value.to_le_bytes());
    f32, f64 => |value, sink| sink.scalar(tag::FLOAT, f64::from(value).to_le_bytes());
    String, &str => |value, sink| sink.string(tag::TEXT, value.as_bytes());
    Vec<u8>, &[u8], ReadBuf => |value, sink| sink.string(tag::BYTES, value.as_ref());
    Reply => |value, sink| value.encode_parts(sink);
}

impl<T: Output> Output for Option<T> {
    #[inline]
    fn encode(self, sink: &mut impl Sink) -> Result<()> {
        match self {
            Some(value) => value.encode(sink)?,
            None => sink.scalar(tag::NONE, []),
        }
        Ok(())
    }
}

impl<T: Output, E: Into<Error>> Output for Result<T, E> {
    #[inline]
    fn encode(self, sink: &mut impl Sink) -> Result<()> {
        self.map_err(Into::into)?.encode(sink)
    }
}

impl<T: Output> Output for Vec<T> {
    fn encode(self, sink: &mut impl Sink) -> Result<()> {
        sink.start(tag::LIST, self.len());
        self.into_iter().try_for_each(|item| item.encode(sink))
    }
}

/// Invokes `$implement` for each length of tuple, with a type name and an index for each field.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $implement!(A 0);
        $implement!(A 0, B 1);
        $implement!(A 0, B 1, C 2);
        $implement!(A 0, B 1, C 2, D 3);
        $implement!(A 0, B 1, C 2, D 3, E 4);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11);
    };
}

macro_rules! tuple_output {
    ($($field:ident $index:tt),+) => {
        impl<$($field: Output),+> Output for ($($field,)+) {
            fn encode(self, sink: &mut impl Sink) -> Result<()> {
                sink.start(tag::LIST, [$($index),+].len());
                $(self.$index.encode(sink)?;)+
                Ok(())
            }
        }
    };
}

for_each_tuple!(tuple_output);
