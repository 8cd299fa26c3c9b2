//! A function's own error.

use alloc::string::{String, ToString};
use core::fmt;

/// What a fallible function returns. An error undoes the call's writes and reaches the caller.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// The message that a failed call sends to its caller.
///
/// `?` makes one from anything that is `Display`, which is why it cannot be `Display` itself.
pub struct Error(String);

impl Error {
    /// The text that the caller will see.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl<E: fmt::Display> From<E> for Error {
    #[cold]
    fn from(cause: E) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
