//! Turns Rust values into a call's arguments: byte strings, with numbers as decimal text.

use crate::Sink;

/// One argument of a call.
pub trait Arg {
    #[doc(hidden)]
    const IS_BYTE: bool = false;

    /// Appends this argument to an encoded [`List`](crate::List), with [`Sink::item`].
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! args {
    ($($($kind:ty),+ => |$value:ident| $bytes:expr;)*) => {$($(
        impl Arg for $kind {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                let $value = self;
                out.item($bytes);
            }
        }
    )+)*};
}

args! {
    [u8], Vec<u8> => |value| value;
    str, String => |value| value.as_bytes();
    bool, f32, f64 => |value| value.to_string().as_bytes();
    u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize =>
        |value| itoa::Buffer::new().format(*value).as_bytes();
}

impl Arg for u8 {
    const IS_BYTE: bool = true;

    fn encode(&self, out: &mut Vec<u8>) {
        Arg::encode(&u16::from(*self), out);
    }
}

impl<const N: usize> Arg for [u8; N] {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.item(self);
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

/// All the arguments of a call: `()`, a tuple such as `("alice",)` or `("alice", "bob", 25)`, or
/// a slice, array or `Vec` with one argument in each element.
#[diagnostic::on_unimplemented(note = "pass a tuple; a single argument is written `(argument,)`")]
pub trait IntoArgs {
    /// Appends the arguments to an encoded [`List`](crate::List).
    fn encode(&self, out: &mut Vec<u8>);
}

impl IntoArgs for () {
    fn encode(&self, _: &mut Vec<u8>) {}
}

impl<T: Arg> IntoArgs for [T] {
    fn encode(&self, out: &mut Vec<u8>) {
        // Otherwise `b"key"` would quietly become three numbers.
        const { assert!(!T::IS_BYTE, "bytes are one argument: write `(bytes,)`") };
        self.iter().for_each(|arg| arg.encode(out));
    }
}

impl<T: Arg, const N: usize> IntoArgs for [T; N] {
    fn encode(&self, out: &mut Vec<u8>) {
        IntoArgs::encode(&self[..], out);
    }
}

impl<T: Arg> IntoArgs for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        IntoArgs::encode(&self[..], out);
    }
}

impl<T: IntoArgs + ?Sized> IntoArgs for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

macro_rules! tuple_args {
    ($($field:ident $index:tt),+) => {
        impl<$($field: Arg),+> IntoArgs for ($($field,)+) {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)+
            }
        }
    };
}

tenon_sdk::for_each_tuple!(tuple_args);
