//! The error reply to a command.

use tenon_protocol::{Error, ErrorKind};

use crate::command::until_zero;

/// The most that a reply quotes of an argument.
const QUOTED_BYTES: usize = 256;

/// An error's text, which starts with its code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(Box<(ErrorKind, Vec<u8>)>);

impl Refusal {
    /// Its text is all of `parts`, but for line breaks at the end, which Redis drops too.
    #[cold]
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = parts.concat();
        while text.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
        Self(Box::new((ErrorKind::Invalid, text)))
    }

    /// One that has a client's `arg` between two texts.
    pub fn quoting(before: &str, arg: &[u8], after: &str) -> Self {
        let arg = until_zero(&arg[..arg.len().min(QUOTED_BYTES)]);
        Self::of(&[before.as_bytes(), arg, after.as_bytes()])
    }

    /// For an option that does not exist, or does not go with another.
    pub fn syntax() -> Self {
        "ERR syntax error".into()
    }

    /// For the command `name`, with too many or too few arguments.
    pub fn arity(name: &str) -> Self {
        Self::quoting("ERR wrong number of arguments for '", name.as_bytes(), "' command")
    }

    /// Its text.
    pub fn text(&self) -> &[u8] {
        &self.0.1
    }

    /// The kind of the error that it was made of, or else [`ErrorKind::Invalid`].
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl From<&str> for Refusal {
    #[cold]
    fn from(text: &str) -> Self {
        Self::of(&[text.as_bytes()])
    }
}

impl From<&Error> for Refusal {
    /// The code tells the kinds apart that a caller treats differently.
    fn from(error: &Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Panic => "PANIC ",
            ErrorKind::Limit => "LIMIT ",
            ErrorKind::Invalid => "INVALID ",
            ErrorKind::NotFound => "NOTFOUND ",
            ErrorKind::Unauthorized => "NOAUTH ",
            ErrorKind::Suspended => "SUSPENDED ",
            ErrorKind::Killed => "KILLED ",
            ErrorKind::Unavailable | ErrorKind::StaleView => "TRYAGAIN ",
            ErrorKind::OutcomeUnknown => "UNKNOWN ",
            ErrorKind::Build => "ERR Error compiling function: ",
            ErrorKind::Protocol => "ERR Protocol error: ",
            _ => "ERR ",
        };
        let plain = error.message().replace(char::is_control, " ");
        Self(Box::new((error.kind(), [code, &plain].concat().into())))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}
