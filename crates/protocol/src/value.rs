//! Turns an encoded result into the Rust type that its caller asks for.

use std::any::type_name;

use crate::reader::Reader;
use crate::{Error, ErrorKind, limits, tag};

/// A result of any type.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// `()`.
    Unit,
    /// `None`, or an absent record. `Some(x)` travels as `x`.
    None,
    /// A `bool`.
    Bool(bool),
    /// A signed integer.
    Int(i128),
    /// An unsigned integer.
    UInt(u128),
    /// A float.
    Float(f64),
    /// Bytes.
    Bytes(Vec<u8>),
    /// Text.
    Text(String),
    /// A `Vec` or a tuple.
    List(Vec<Value>),
    /// A value of one of the extension's own types, as JSON.
    Json(String),
}

/// Reads one encoded value piece by piece.
#[derive(Debug)]
pub struct ValueReader<'a>(Reader<'a>);

/// One value, or the start of a list, with its bytes still in place.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are those of `Value`")]
pub enum Piece<'a> {
    Unit,
    None,
    Bool(bool),
    Int(i128),
    UInt(u128),
    Float(f64),
    Bytes(&'a [u8]),
    Text(&'a str),
    List(usize),
    Json(&'a str),
}

impl<'a> ValueReader<'a> {
    /// Starts at the front of `encoded`.
    #[inline]
    pub fn new(encoded: &'a [u8]) -> Self {
        Self(Reader(encoded))
    }

    /// Takes the next value if it is none, and says whether it was.
    #[inline]
    fn take_none(&mut self) -> bool {
        self.0.0.strip_prefix(&[tag::NONE]).map(|rest| self.0.0 = rest).is_some()
    }

    /// Takes bytes or text, with no copy.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        match self.piece()? {
            Piece::Bytes(bytes) => Ok(bytes),
            Piece::Text(text) | Piece::Json(text) => Ok(text.as_bytes()),
            other => Err(other.is_not("bytes")),
        }
    }

    /// Takes the start of a list, and returns how many values follow in it.
    #[inline]
    pub fn list(&mut self) -> Result<usize, Error> {
        match self.piece()? {
            Piece::List(len) => Ok(len),
            other => Err(other.is_not("a list")),
        }
    }

    /// Takes the next value, or the start of a list.
    #[inline(always)]
    pub fn piece(&mut self) -> Result<Piece<'a>, Error> {
        Piece::read(&mut self.0).ok_or_else(|| Error::malformed("value"))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Error> {
        Ok(match self.piece()? {
            Piece::Unit => Value::Unit,
            Piece::None => Value::None,
            Piece::Bool(value) => Value::Bool(value),
            Piece::Int(value) => Value::Int(value),
            Piece::UInt(value) => Value::UInt(value),
            Piece::Float(value) => Value::Float(value),
            Piece::Bytes(bytes) => Value::Bytes(bytes.into()),
            Piece::Text(text) => Value::Text(text.into()),
            Piece::Json(json) => Value::Json(json.into()),
            Piece::List(_) if depth == limits::VALUE_DEPTH => {
                return Err(Error::malformed("value: its lists nest too deep"));
            }
            Piece::List(len) => {
                Value::List((0..len).map(|_| self.value(depth + 1)).collect::<Result<_, _>>()?)
            }
        })
    }
}

impl<'a> Piece<'a> {
    #[inline(always)]
    fn read(input: &mut Reader<'a>) -> Option<Self> {
        Some(match input.u8()? {
            tag::UNIT => Self::Unit,
            tag::NONE => Self::None,
            tag::BOOL => Self::Bool(input.u8()? != 0),
            tag::INT => Self::Int(i64::from_le_bytes(input.array()?).into()),
            tag::UINT => Self::UInt(input.u64()?.into()),
            tag::WIDE_INT => Self::Int(i128::from_le_bytes(input.array()?)),
            tag::WIDE_UINT => Self::UInt(u128::from_le_bytes(input.array()?)),
            tag::FLOAT => Self::Float(f64::from_le_bytes(input.array()?)),
            tag::BYTES => Self::Bytes(input.bytes()?),
            tag::TEXT => Self::Text(str::from_utf8(input.bytes()?).ok()?),
            tag::JSON => Self::Json(str::from_utf8(input.bytes()?).ok()?),
            tag::LIST => Self::List(input.u32()? as usize),
            _ => return None,
        })
    }

    #[cold]
    fn is_not(self, expected: &str) -> Error {
        let found = match self {
            Self::Unit => "()".to_owned(),
            Self::None => "None".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::UInt(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Bytes(_) => "bytes".to_owned(),
            Self::Text(_) => "text".to_owned(),
            Self::Json(_) => {
                "of one of the extension's own types, to be read as `Typed`".to_owned()
            }
            Self::List(len) => format!("a list of {len}"),
        };
        let message = format!("the request succeeded, but its result is {found}, not {expected}");
        Error::new(ErrorKind::UnexpectedType, message)
    }
}

/// A type that a result can be read as: any that a function can return, or [`Value`].
///
/// An integer is read as any integer type that holds it, and bytes as `String` if they are UTF-8.
pub trait FromValue: Sized {
    #[doc(hidden)]
    const IS_TYPED: bool = false;
    /// Takes one value off the front of `input`.
    fn read(input: &mut ValueReader) -> Result<Self, Error>;

    /// Reads a whole encoded result.
    #[inline]
    fn decode(encoded: &[u8]) -> Result<Self, Error> {
        Self::read(&mut ValueReader::new(encoded))
    }
}

macro_rules! from_values {
    ($($($kind:ty),+ => |$piece:ident| $convert:expr;)*) => {$($(
        #[allow(clippy::useless_conversion, reason = "one body, many types")]
        impl FromValue for $kind {
            #[inline]
            fn read(input: &mut ValueReader) -> Result<Self, Error> {
                let $piece = input.piece()?;
                $convert.ok_or_else(|| $piece.is_not(type_name::<Self>()))
            }
        }
    )+)*};
}

// `u8` is left out so that `Vec<u8>` means bytes and not a list of numbers.
from_values! {
    () => |piece| matches!(piece, Piece::Unit).then_some(());
    bool => |piece| if let Piece::Bool(value) = piece { Some(value) } else { None };
    f32, f64 => |piece| if let Piece::Float(value) = piece { Some(value as Self) } else { None };
    u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |piece| match piece {
        Piece::Int(value) => Self::try_from(value).ok(),
        Piece::UInt(value) => Self::try_from(value).ok(),
        _ => None,
    };
    String => |piece| match piece {
        Piece::Text(text) | Piece::Json(text) => Some(text.to_owned()),
        Piece::Bytes(bytes) => str::from_utf8(bytes).ok().map(str::to_owned),
        _ => None,
    };
}

impl FromValue for Value {
    fn read(input: &mut ValueReader) -> Result<Self, Error> {
        input.value(0)
    }
}

impl FromValue for Vec<u8> {
    #[inline]
    fn read(input: &mut ValueReader) -> Result<Self, Error> {
        input.bytes().map(Self::from)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    const IS_TYPED: bool = T::IS_TYPED;
    #[inline]
    fn read(input: &mut ValueReader) -> Result<Self, Error> {
        if input.take_none() { Ok(None) } else { T::read(input).map(Some) }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn read(input: &mut ValueReader) -> Result<Self, Error> {
        (0..input.list()?).map(|_| T::read(input)).collect()
    }
}

macro_rules! tuple_from_value {
    ($($field:ident $index:tt),+) => {
        impl<$($field: FromValue),+> FromValue for ($($field,)+) {
            fn read(input: &mut ValueReader) -> Result<Self, Error> {
                let (len, expected) = (input.list()?, [$($index),+].len());
                if len != expected {
                    return Err(Piece::List(len).is_not(&format!("a tuple of {expected}")));
                }
                Ok(($($field::read(input)?,)+))
            }
        }
    };
}

tenon_sdk::for_each_tuple!(tuple_from_value);
