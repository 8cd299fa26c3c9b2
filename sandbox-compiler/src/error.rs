//! Why a build gave no dylib.

use std::io;

/// Why a build gave no dylib. Its text is fit to show to the tenant.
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
    Io(#[from] io::Error),
}
