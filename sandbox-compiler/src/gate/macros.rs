//! The macros that an extension may call, and the grammar of each one's arguments.

use syn::ext::IdentExt;
use syn::parse::{ParseStream, Result};
use syn::{Expr, ExprLit, Lit, Macro, Pat, Token, UseRename};

use super::syntax::{Verdict, refuse};

/// Each level parses all that is inside it again, so this bounds the time to a multiple of the size.
const DEPTH_LIMIT: usize = 8;

#[derive(Clone, Copy)]
enum Grammar {
    /// Expressions, parted by `,` or by the `;` of `vec![value; count]`.
    Values,
    /// The same, with a format string after this many, if there are more.
    FormatAfter(usize),
    /// An expression, a pattern and perhaps a guard.
    Matches,
    /// Tokens that never become code.
    Inert,
}

const MACROS: [(Grammar, &str); 6] = [
    (Grammar::Values, "compile_error concat vec"),
    (Grammar::FormatAfter(0), "format format_args panic todo unimplemented unreachable"),
    (Grammar::FormatAfter(1), "assert debug_assert write writeln"),
    (Grammar::FormatAfter(2), "assert_eq assert_ne debug_assert_eq debug_assert_ne"),
    (Grammar::Matches, "matches"),
    (Grammar::Inert, "cfg column file line module_path stringify"),
];

pub(crate) const ADDRESS: &str = "an extension cannot format an address";
pub(super) const INSTEAD_OF_ADDRESS: &str = "format the value itself, with `{}` or `{:?}`";

pub(super) enum Argument {
    Value(Expr),
    Pattern(Pat),
    Format(Expr),
}

/// Parses the arguments of a call that is the `depth`th of those nested here.
pub(super) fn arguments(call: &Macro, depth: usize) -> Verdict<'_, Vec<Argument>> {
    let name = call.path.segments.last().map(|it| it.ident.unraw().to_string()).unwrap_or_default();
    let Some(grammar) = grammar_of(&name) else {
        let help = "call a function; `vec!`, `format!`, `write!`, `matches!`, `panic!`, the \
                    assertions and the like are allowed";
        return refuse(&call.path, format!("an extension cannot use `{name}!`"), help);
    };
    if depth > DEPTH_LIMIT {
        let title = format!("macro calls nest more than {DEPTH_LIMIT} deep");
        return refuse(&call.path, title, "give the inner value a name with `let`");
    }
    call.parse_body_with(|input: ParseStream| grammar.parse(input)).or_else(|error| {
        refuse(&call.path, format!("the arguments of `{name}!` do not parse"), error.to_string())
    })
}

/// A macro under another's name would have its arguments read by the wrong grammar.
pub(super) fn check_rename(import: &UseRename) -> Verdict<'_> {
    let name = import.rename.unraw().to_string();
    if grammar_of(&name).is_none() && !super::attributes::is_derive_name(&name) {
        return super::types::check_trait_name(&import.rename);
    }
    let title = format!("an import cannot take the name of the macro `{name}`");
    refuse(&import.rename, title, "choose another name")
}

pub(super) fn check_format(format: &Expr) -> Verdict<'_> {
    let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = format else {
        let help = "write it out, or pass the text as an argument: `\"{}\", text`";
        return refuse(format, "a format string must be a string literal", help);
    };
    if formats_address(&text.value()) {
        return refuse(format, ADDRESS, INSTEAD_OF_ADDRESS);
    }
    Ok(())
}

/// Whether a format string, its escapes resolved, has a placeholder of the type `p`.
fn formats_address(mut text: &str) -> bool {
    while let Some((_, rest)) = text.split_once('{') {
        if let Some(after_escape) = rest.strip_prefix('{') {
            text = after_escape;
            continue;
        }
        text = &rest[rest.find([':', '}']).unwrap_or(rest.len())..];
        let Some(mut spec) = text.strip_prefix(':') else { continue };
        // Any character may be the fill, even a brace.
        if let Some((at, '<' | '^' | '>')) = spec.char_indices().nth(1) {
            spec = &spec[at..];
        }
        (spec, text) = spec.split_once('}').unwrap_or((spec, ""));
        if spec.trim_end().ends_with('p') {
            return true;
        }
    }
    false
}

fn grammar_of(name: &str) -> Option<Grammar> {
    MACROS.iter().find(|(_, names)| names.split(' ').any(|it| it == name)).map(|(it, _)| *it)
}

impl Grammar {
    fn parse(self, input: ParseStream) -> Result<Vec<Argument>> {
        let mut arguments = Vec::new();
        while !input.is_empty() {
            match (self, arguments.len()) {
                (Self::Inert, _) => _ = input.parse::<proc_macro2::TokenStream>()?,
                (Self::FormatAfter(values), at) if at == values => {
                    arguments.push(Argument::Format(input.parse()?));
                }
                (Self::Matches, 1) => {
                    arguments.push(Argument::Pattern(Pat::parse_multi_with_leading_vert(input)?));
                    if input.parse::<Option<Token![if]>>()?.is_some() {
                        arguments.push(Argument::Value(input.parse()?));
                    }
                }
                _ => arguments.push(Argument::Value(input.parse()?)),
            }
            if !input.is_empty() && input.parse::<Option<Token![;]>>()?.is_none() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }
}
