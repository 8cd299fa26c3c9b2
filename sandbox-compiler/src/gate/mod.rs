//! The gate: reads a tenant's file before `rustc` may, and refuses what would reach the host.
//!
//! The rules that guard the host work on tokens, so they hold inside macros, and in a file that
//! does not parse. The syntax tree is read after them.

mod attributes;
mod functions;
mod nesting;
mod paths;
mod test_modules;
mod tokens;

use std::{panic, thread};

use proc_macro2::{LexError, TokenStream};

pub(crate) use self::functions::Callable;
use crate::Error;
use crate::diagnostic::{Diagnostic, refusal};
use crate::source::Source;

/// Enough for the parser to descend as far as [`nesting`] lets it, unoptimized.
const STACK_BYTES: usize = 256 << 20;

/// A file that `rustc` may read.
pub(crate) struct Admitted {
    /// The file without its test modules.
    pub source: Source,
    /// What may be linked, or why nothing may. The refusal waits, because `rustc` explains a
    /// syntax error better than our parser does.
    pub interface: Result<Interface, Diagnostic>,
}

/// What a file offers to its callers.
pub(crate) struct Interface {
    pub callables: Vec<Callable>,
    pub warnings: Vec<Diagnostic>,
}

/// Admits or refuses a file.
pub(crate) fn check(source: Source) -> Result<Admitted, Error> {
    // A thread of its own gives the parser a known stack, and frees the lexer's thread-local copy
    // of the text when it ends.
    let gate = thread::Builder::new().name("tenon-gate".into()).stack_size(STACK_BYTES);
    gate.spawn(|| examine(source))?.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// Runs only the rules that need no `rustc`, for a fuzzer.
pub fn gate_only(source: &str) -> Result<(), Error> {
    let Admitted { source, interface } = check(Source::new("extension.rs", source)?)?;
    interface.map(drop).map_err(|error| refusal(&[error], &source))
}

fn examine(mut source: Source) -> Result<Admitted, Error> {
    let mut tokens = lex(&source)?;
    let test_modules = test_modules::find(&tokens);
    if !test_modules.is_empty() {
        // Cutting them out can join their neighbours, so the rules see only what is left.
        source.blank(&test_modules);
        tokens = lex(&source)?;
    }
    tokens::check(&tokens).map_err(|errors| refusal(&errors, &source))?;
    let interface = match syn::parse2(tokens) {
        Ok(file) => Ok(functions::find(&file).map_err(|errors| refusal(&errors, &source))?),
        Err(error) => Err(Diagnostic::at(error.span().byte_range(), error.to_string())),
    };
    Ok(Admitted { source, interface })
}

/// Splits a file into tokens that are safe to recurse into.
fn lex(source: &Source) -> Result<TokenStream, Error> {
    let tokens = source.text.parse().map_err(|error: LexError| {
        let start = error.span().byte_range().start;
        let rest = source.text.get(start..).unwrap_or_default();
        let first = rest.chars().next().unwrap_or_default();
        let title = match first {
            '(' | '[' | '{' => format!("unclosed delimiter `{first}`"),
            ')' | ']' | '}' => format!("unexpected closing delimiter `{first}`"),
            '/' => "unterminated or malformed comment".into(),
            '"' | '\'' | 'a'..='z' | 'A'..='Z' | '0'..='9' => {
                "unterminated or malformed literal".into()
            }
            _ => format!("unknown start of token: {}", first.escape_default()),
        };
        refusal(&[Diagnostic::at(start..start + first.len_utf8(), title)], source)
    })?;
    nesting::check(&tokens).map_err(|error| refusal(&[error], source))?;
    Ok(tokens)
}
