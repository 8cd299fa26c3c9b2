//! Turns a failure into a message with no token in it, and an exit status.

use std::fmt;
use std::io;
use std::process::ExitCode;

use crate::log;
use crate::output::{self, escape};

/// A source file that was refused, with the compiler's diagnostics.
#[derive(Debug)]
pub struct Refused {
    pub file_name: String,
    pub diagnostics: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file_name, block) = (escape::line(&self.file_name), escape::block(&self.diagnostics));
        write!(f, "{file_name} was refused\n{block}")
    }
}

impl std::error::Error for Refused {}

/// Wrong usage that clap cannot see, such as a mistake in a config file.
#[derive(Debug)]
pub struct Misuse(pub anyhow::Error);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Misuse {}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Only a write to standard output fails with a bare I/O error. Its reader has seen enough.
    let bare = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    if bare.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = match error.downcast_ref::<Refused>() {
        Some(refused) => refused.to_string(),
        None => escape::line(&format!("{error:#}")),
    };
    match log::is_json() {
        true => tracing::error!("{}", hide_tokens(&message)),
        false => output::note(format_args!("error: {}", hide_tokens(&message))),
    }
    if error.is::<Misuse>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}

/// Also prints `--help` and `--version`, which clap returns as errors.
pub fn report_usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        _ = usage.print();
        return ExitCode::SUCCESS;
    }
    output::note(hide_tokens(&escape::lines(usage.to_string().trim_end().as_bytes())));
    ExitCode::from(2)
}

/// A URL in the wrong place is quoted back by whatever refuses it.
fn hide_tokens(message: &str) -> String {
    let hide = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (name, rest) = rest.split_once(':')?;
        let (_token, rest) = rest.split_once('@')?;
        Some(format!("{scheme}://{name}:TOKEN@{rest}"))
    };
    let words = message.split_inclusive(char::is_whitespace);
    words.map(|word| hide(word).unwrap_or_else(|| word.to_owned())).collect()
}
