//! Turns what went wrong below into the error that a caller sees.

use tenon_protocol::{Error, ErrorKind};

/// The longest name of a tenant or an extension.
pub(crate) const NAME_BYTES: usize = 64;

/// The caller's view of a store's error.
#[cold]
pub fn store_error(error: tenon_store::Error) -> Error {
    use tenon_store::Error as Store;
    let kind = match error {
        Store::KeyTooLong(_)
        | Store::ValueTooLong(_)
        | Store::Full
        | Store::DiskFull
        | Store::TooManyFloors
        | Store::OverQuota(_) => ErrorKind::Limit,
        Store::VersionMismatch(_) => ErrorKind::Conflict,
        Store::NotANumber | Store::Overflow | Store::Nested | Store::NoFolder => ErrorKind::Invalid,
        Store::Moved(_) => ErrorKind::StaleView,
        Store::CrossSlot => ErrorKind::Invalid,
        Store::TenantRemoved => ErrorKind::Unauthorized,
        Store::OutcomeUnknown(_) => ErrorKind::OutcomeUnknown,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, error.to_string())
}

pub(crate) fn build_error(error: tenon_sandbox_compiler::Error) -> Error {
    use tenon_sandbox_compiler::Error::{Limit, Refused};
    let kind = match error {
        Refused(_) => ErrorKind::Build,
        Limit(_) => ErrorKind::Limit,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, error.to_string())
}

/// Holds the name of a tenant or an extension to what is safe in a URL, a path and a command line.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=NAME_BYTES).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
    {
        return Ok(());
    }
    let message = format!(
        "{} cannot name {what}; use 1 to {NAME_BYTES} of A-Z, a-z, 0-9, `_` and `-`, not starting with `-`",
        quoted(name)
    );
    Err(Error::new(ErrorKind::Invalid, message))
}

/// A caller's text as a message may show it: in quotes, escaped and short.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let shown = &text[..text.len().min(2 * NAME_BYTES)];
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(shown))
}
