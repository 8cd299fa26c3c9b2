//! Why a build gave no dylib.

use std::io;

use crate::diagnostic::clip;

/// Why a build gave no dylib. Its text is fit to show to the tenant: what would describe the
/// machine goes to `tracing` instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The source is at fault. This holds diagnostics, rendered as `rustc` renders them.
    #[error("{0}")]
    Refused(String),
    /// The source, the dylib, or the build's time or memory passed a limit.
    #[error("{0}")]
    Limit(String),
    /// This machine cannot build extensions. The text says what is missing and how to get it.
    #[error("{0}")]
    Toolchain(String),
    /// The cache folder could not be used, or a process or thread could not be started.
    #[error("the build could not use its cache folder or start a process: {0}")]
    Io(#[source] io::Error),
}

impl From<io::Error> for Error {
    /// Keeps only the error's number or kind, since its text may name a path.
    fn from(error: io::Error) -> Self {
        tracing::warn!("a build could not use its cache folder or start a process: {error}");
        Self::Io(error.raw_os_error().map_or(error.kind().into(), io::Error::from_raw_os_error))
    }
}

/// The error for a machine that cannot build extensions.
pub(crate) fn missing(cause: &str, remedy: &str) -> Error {
    Error::Toolchain(format!("cannot build extensions: {cause}; {remedy}"))
}

/// Like [`missing`], where a tool has `said` more, which only the operator may read.
pub(crate) fn missing_and_logged(cause: &str, remedy: &str, said: &str) -> Error {
    tracing::error!("cannot build extensions: {cause}: {}", clip(said));
    missing(&format!("{cause} (the log says why)"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_io_error_loses_the_path_that_it_names() {
        let error = Error::from(io::Error::new(io::ErrorKind::StorageFull, "at /home/ada/data"));
        assert!(error.to_string().ends_with("no storage space"), "{error}");
        assert!(!format!("{error:?}").contains("ada"));
    }
}
