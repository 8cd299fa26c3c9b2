//! The gate: an allow-list over a tenant's file. `docs/gate.md` gives the reason for each rule.
//!
//! | When | Module | What it reads |
//! | --- | --- | --- |
//! | before `rustc` | [`tokens`] | keywords, attributes and paths; this guards the host even from a file that does not parse |
//! | before `rustc` | [`syntax`] | items, types, bounds, expressions and macro arguments |
//! | before linking | [`mir`] | coercions and inferred types |
//! | after linking | [`linked`] | stack frames, and `Debug` impls that show an address |

mod attributes;
mod derived;
mod functions;
mod items;
pub(crate) mod linked;
mod macros;
pub(crate) mod mir;
mod nesting;
mod outline;
mod paths;
mod syntax;
mod test_modules;
mod tokens;
mod types;

use std::thread;

use proc_macro2::{LexError, TokenStream};

pub(crate) use self::functions::Callable;
pub(crate) use self::macros::ADDRESS;
pub(crate) use self::outline::Outline;
use crate::Error;
use crate::diagnostic::{Diagnostic, refusal};
use crate::offer::Extent;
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
    pub outline: Outline,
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
    let crashed = || {
        Error::Refused("error: the gate failed on this file; report this as a bug in Tenon".into())
    };
    gate.spawn(|| examine(source))?.join().map_err(|_| crashed())?
}

/// Runs only the rules that need no `rustc`, for a fuzzer.
pub fn gate_only(source: &str) -> Result<(), Error> {
    let Admitted { source, interface, .. } = check(Source::new("extension.rs", source)?)?;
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
    let mut outline = Outline::default();
    let refuse = |errors: Vec<_>| refusal(&errors, &source);
    tokens::check(&tokens, &mut outline).map_err(refuse)?;
    let interface = match syn::parse2(tokens) {
        Ok(file) => {
            syntax::check(&file, &mut outline).map_err(refuse)?;
            let interface = functions::find(&file).map_err(refuse)?;
            if interface.callables.iter().any(|it| it.needs_serde) {
                outline.extent = Extent::Typed;
            }
            Ok(interface)
        }
        Err(error) => Err(Diagnostic::at(error.span().byte_range(), error.to_string())),
    };
    Ok(Admitted { source, interface, outline })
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
