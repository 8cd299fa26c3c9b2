//! The keys of an ordered map, as bytes that sort as their values do.
//!
//! | Type | Bytes |
//! | --- | --- |
//! | integers, `bool` | big-endian, with the sign bit turned |
//! | floats | the same of their place in `total_cmp`'s order |
//! | text, bytes | with each 0 as 0 255, and then 0 0 |
//! | tuples | their fields, one after another |
//!
//! No key is the start of another of its type.

use alloc::string::String;
use alloc::vec::Vec;

/// A type that the keys of an [`OrderedMap`](crate::OrderedMap) can have: an integer, a float,
/// `bool`, `String`, `Vec<u8>`, or a tuple of these.
pub trait Key: AsKey<Self> + Sized {
    /// Takes one off the front of `bytes`.
    #[doc(hidden)]
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

/// What can stand for a key of type `K`: that itself, a reference, or `&str` for `String` and
/// `&[u8]` for `Vec<u8>`, inside tuples too.
pub trait AsKey<K> {
    #[doc(hidden)]
    fn write(&self, out: &mut Vec<u8>);
}

/// What keys of type `K` can start with: some text or bytes, or a tuple of their first fields.
pub trait Prefix<K> {
    #[doc(hidden)]
    fn write_prefix(&self, out: &mut Vec<u8>);
}

impl<K, T: AsKey<K> + ?Sized> AsKey<K> for &T {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }
}

macro_rules! fixed_keys {
    ($($($kind:ty as $bits:ty),+ => |$value:ident| $to:expr, |$back:ident| $from:expr;)*) => {$($(
        impl AsKey<$kind> for $kind {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                let $value = *self;
                out.extend_from_slice(&<$bits>::to_be_bytes($to));
            }
        }

        impl Key for $kind {
            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                let (first, rest) = bytes.split_first_chunk()?;
                let $back = <$bits>::from_be_bytes(*first);
                *bytes = rest;
                Some($from)
            }
        }
    )+)*};
}

fixed_keys! {
    u8 as u8, u16 as u16, u32 as u32, u64 as u64, u128 as u128,
    i8 as i8, i16 as i16, i32 as i32, i64 as i64, i128 as i128
        => |value| value ^ Self::MIN, |bits| bits ^ Self::MIN;
    bool as u8 => |value| value.into(), |bits| bits != 0;
    f32 as u32, f64 as u64
        => |value| if value.is_sign_negative() { !value.to_bits() } else { (-value).to_bits() },
           |bits| if bits.leading_zeros() == 0 { -Self::from_bits(bits) } else { Self::from_bits(!bits) };
}

fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for part in bytes.split_inclusive(|byte| *byte == 0) {
        out.extend_from_slice(part);
        if part.ends_with(&[0]) {
            out.push(255);
        }
    }
}

macro_rules! string_keys {
    ($($key:ty: $([$($generics:tt)*] $kind:ty),+;)*) => {$($(
        impl<$($generics)*> AsKey<$key> for $kind {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                escape(self.as_ref(), out);
                out.extend_from_slice(&[0, 0]);
            }
        }

        impl<$($generics)*> Prefix<$key> for &$kind {
            fn write_prefix(&self, out: &mut Vec<u8>) {
                escape(self.as_ref(), out);
            }
        }
    )+)*};
}

string_keys! {
    String: [] String, [] str;
    Vec<u8>: [] Vec<u8>, [] [u8], [const N: usize] [u8; N], [] str;
}

impl Key for Vec<u8> {
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut key = Vec::new();
        loop {
            let (part, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
            if key.is_empty() {
                key = part.to_vec()
            } else {
                key.extend_from_slice(part)
            }
            *bytes = rest.get(2..)?;
            match rest[1] {
                0 => return Some(key),
                _ => key.push(0),
            }
        }
    }
}

impl Key for String {
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::take(bytes)?).ok()
    }
}

/// Each line has a tuple's fields, and then those that may follow in a key that it is the prefix of.
macro_rules! tuple_keys {
    (@key ($($key:ident $given:ident $index:tt),+)) => {
        impl<$($key, $given: AsKey<$key>),+> AsKey<($($key,)+)> for ($($given,)+) {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$index.write(out);)+
            }
        }

        impl<$($key: Key),+> Key for ($($key,)+) {
            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($key::take(bytes)?,)+))
            }
        }
    };
    (@prefix ($($key:ident $given:ident $index:tt),+) [$($rest:ident)+]) => {
        impl<$($key, $given: AsKey<$key>,)+ $($rest),+> Prefix<($($key,)+ $($rest,)+)> for ($($given,)+) {
            fn write_prefix(&self, out: &mut Vec<u8>) {
                $(self.$index.write(out);)+
            }
        }
    };
    ($($fields:tt => $([$($rest:ident)+])*;)*) => {$(
        tuple_keys!(@key $fields);
        $(tuple_keys!(@prefix $fields [$($rest)+]);)*
    )*};
}

tuple_keys! {
    (A P 0) => [B] [B C] [B C D] [B C D E];
    (A P 0, B Q 1) => [C] [C D] [C D E];
    (A P 0, B Q 1, C R 2) => [D] [D E];
    (A P 0, B Q 1, C R 2, D S 3) => [E];
    (A P 0, B Q 1, C R 2, D S 3, E T 4) => ;
}

#[cfg(test)]
mod tests {
    use core::fmt::Debug;

    use super::*;

    fn assert_ascending<K: Key + Debug + PartialEq>(keys: &[K]) {
        let encoded = Vec::from_iter(keys.iter().map(|key| {
            let mut bytes = Vec::new();
            key.write(&mut bytes);
            assert_eq!(K::take(&mut &bytes[..]).as_ref(), Some(key));
            bytes
        }));
        assert!(encoded.is_sorted_by(|a, b| a < b && !b.starts_with(a)), "{keys:?}");
    }

    #[test]
    fn keys_sort_as_their_values_do_and_come_back() {
        assert_ascending(&[i64::MIN, -256, -1, 0, 1, 256, i64::MAX]);
        assert_ascending(&[0u16, 255, 256, u16::MAX]);
        assert_ascending(&[
            f64::NEG_INFINITY,
            -1.5,
            -1e-300,
            -0.0,
            0.0,
            1e-300,
            2.0,
            f64::INFINITY,
        ]);
        assert_ascending(
            &[&[][..], &[0], &[0, 0], &[0, 255], &[1], &[1, 0], &[255]].map(<[u8]>::to_vec),
        );
        assert_ascending(
            &[("", true), ("a", false), ("a", true), ("a\0", false), ("é", false)]
                .map(|(a, b)| (String::from(a), b)),
        );
    }
}
