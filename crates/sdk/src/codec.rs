//! Typed values as bytes. A record is postcard and nothing else, so any client can read it.

use alloc::format;
use alloc::vec::Vec;
use core::any::type_name;

use serde::de::{DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, forward_to_deserialize_any};

use crate::Result;

/// What an argument starts with if it is postcard. No JSON does.
#[doc(hidden)]
pub const POSTCARD_MARK: u8 = 0xFF;

/// The bytes that [`Db::save`](crate::Db::save) stores for `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    encode_onto(value, Vec::with_capacity(64))
}

#[doc(hidden)]
pub fn encode_onto<T: Serialize + ?Sized>(value: &T, bytes: Vec<u8>) -> Result<Vec<u8>> {
    postcard::to_extend(value, bytes)
        .map_err(|cause| failure("cannot encode", type_name::<T>(), cause))
}

/// Reads what [`encode`] has made. Text and bytes may borrow from it.
///
/// A struct may have gained fields at its end since, each marked `#[serde(default)]`, or lost some
/// there. That holds for the outermost struct only, since postcard stores no names or lengths.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let decoded = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        // Only a struct may have more fields, or fewer, than it was stored with.
        Ok(_) => match T::deserialize(Fields(bytes)) {
            Err(_) => {
                return Err(failure("the bytes are not a", type_name::<T>(), "some are left over"));
            }
            value => value,
        },
        Err(postcard::Error::DeserializeUnexpectedEnd) => T::deserialize(Fields(bytes)),
        Err(cause) => Err(cause),
    };
    decoded.map_err(|cause| match cause {
        postcard::Error::SerdeDeCustom => {
            let cause = "they end early, or hold what it refuses; a field that is added later needs `#[serde(default)]`";
            failure("the bytes are not a", type_name::<T>(), cause)
        }
        cause => failure("the bytes are not a", type_name::<T>(), cause),
    })
}

#[cold]
fn failure(what: &str, kind: &str, cause: impl core::fmt::Display) -> crate::Error {
    format!("{what} `{}`: {cause}", kind.replace("extension::", "")).into()
}

/// A struct's fields, which end where the bytes do.
struct Fields<'a>(&'a [u8]);

impl<'a> Deserializer<'a> for Fields<'a> {
    type Error = postcard::Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> postcard::Result<V::Value> {
        Err(postcard::Error::DeserializeUnexpectedEnd)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> postcard::Result<V::Value> {
        visitor.visit_seq(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'a> SeqAccess<'a> for Fields<'a> {
    type Error = postcard::Error;

    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        field: T,
    ) -> postcard::Result<Option<T::Value>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut rest = postcard::Deserializer::from_bytes(self.0);
        let value = field.deserialize(&mut rest)?;
        self.0 = rest.finalize()?;
        Ok(Some(value))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        name: String,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        name: String,
        #[serde(default)]
        tags: Vec<String>,
    }

    #[test]
    fn a_struct_reads_what_its_earlier_and_later_forms_stored() {
        let (old, new) =
            (Old { name: "a".into() }, New { name: "a".into(), tags: ["b".into()].into() });
        assert_eq!(
            decode::<New>(&encode(&old).unwrap()).unwrap(),
            New { name: "a".into(), tags: Vec::new() }
        );
        assert_eq!(decode::<Old>(&encode(&new).unwrap()).unwrap(), old);
    }

    #[test]
    fn text_is_not_taken_for_a_number() {
        assert!(decode::<u64>(b"41").unwrap_err().message().contains("left over"));
    }

    #[test]
    fn a_record_that_is_cut_inside_a_field_or_before_a_needed_one_is_refused() {
        let whole = encode(&New { name: "a".into(), tags: ["bcd".into()].into() }).unwrap();
        assert!(decode::<New>(&whole[..whole.len() - 1]).is_err());
        assert!(decode::<New>(&[]).unwrap_err().message().contains("#[serde(default)]"));
    }
}
