//! Turns a call's arguments, which are byte strings, into a function's parameters.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::Result;
use crate::wire::List;

/// The arguments that no named parameter took: an iterator of byte strings.
#[derive(Clone, Debug)]
pub struct Args(pub(crate) List<'static>);

impl Args {
    /// Iterates over the arguments without using them up.
    pub fn iter(&self) -> Self {
        self.clone()
    }

    /// Whether no argument is left.
    pub fn is_empty(&self) -> bool {
        self.0.as_bytes().is_empty()
    }

    /// How many arguments are left.
    pub fn len(&self) -> usize {
        self.0.count()
    }
}

impl Iterator for Args {
    type Item = &'static [u8];

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl IntoIterator for &Args {
    type Item = &'static [u8];
    type IntoIter = Args;

    fn into_iter(self) -> Args {
        self.iter()
    }
}

/// A type that a function can take.
#[diagnostic::on_unimplemented(
    message = "a function cannot take `{Self}` as a parameter",
    label = "not a parameter type",
    note = "use `&[u8]`, `&str`, `Vec<u8>`, `String`, `bool`, an integer, a float or a last `Args`, or derive `Deserialize`"
)]
pub trait Param: Sized {
    /// Takes the parameter called `name` off the front of `args`.
    fn take(args: &mut Args, name: &str) -> Result<Self>;
}

impl Param for Args {
    #[inline]
    fn take(args: &mut Args, _: &str) -> Result<Self> {
        Ok(Self(core::mem::take(&mut args.0)))
    }
}

impl Param for &[u8] {
    #[inline]
    fn take(args: &mut Args, name: &str) -> Result<Self> {
        args.next().ok_or_else(|| format!("argument `{name}` is missing").into())
    }
}

impl Param for &str {
    #[inline]
    fn take(args: &mut Args, name: &str) -> Result<Self> {
        parse(args, name, "UTF-8 text", Some)
    }
}

impl Param for Vec<u8> {
    fn take(args: &mut Args, name: &str) -> Result<Self> {
        <&[u8]>::take(args, name).map(Self::from)
    }
}

impl Param for String {
    fn take(args: &mut Args, name: &str) -> Result<Self> {
        <&str>::take(args, name).map(Self::from)
    }
}

impl Param for bool {
    fn take(args: &mut Args, name: &str) -> Result<Self> {
        parse(args, name, "true or false", |text| match text {
            _ if text == "1" || text.eq_ignore_ascii_case("true") => Some(true),
            _ if text == "0" || text.eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        })
    }
}

macro_rules! decimal_params {
    ($($number:ty)*) => {$(
        impl Param for $number {
            #[inline]
            fn take(args: &mut Args, name: &str) -> Result<Self> {
                let expected = concat!("a decimal ", stringify!($number));
                parse(args, name, expected, |text| text.parse().ok())
            }
        }
    )*};
}

decimal_params!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

#[inline]
fn parse<T>(
    args: &mut Args,
    name: &str,
    expected: &str,
    from_text: impl FnOnce(&'static str) -> Option<T>,
) -> Result<T> {
    let bytes: &'static [u8] = Param::take(args, name)?;
    let parsed = core::str::from_utf8(bytes).ok().and_then(from_text);
    parsed.ok_or_else(|| mismatch(name, expected, bytes))
}

#[cold]
fn mismatch(name: &str, expected: &str, bytes: &[u8]) -> crate::Error {
    let shown = &bytes[..bytes.len().min(40)];
    let more = if shown.len() < bytes.len() { "..." } else { "" };
    format!("argument `{name}` must be {expected}, not \"{}{more}\"", shown.escape_ascii()).into()
}
