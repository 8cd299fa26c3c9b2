//! The attributes that an extension may use, and what its `cfg` conditions come to.
//!
//! A macro can assemble an attribute out of the gate's sight. That gains nothing: each one that
//! reaches the host needs `unsafe`, `static`, `extern` or `mod`, and a macro may hold none of them.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::ext::IdentExt;

use super::tokens::{group, is_word, split_list};
use crate::diagnostic::Diagnostic;

const ALLOWED: &str = "allow automatically_derived cfg cfg_attr clippy cold default deny deprecated \
    derive diagnostic doc expect forbid ignore inline macro_export macro_use must_use no_std \
    non_exhaustive repr rustfmt should_panic test track_caller warn";

/// Checks what stands between an attribute's brackets.
pub(super) fn check(attribute: impl IntoIterator<Item = TokenTree>) -> Option<Diagnostic> {
    let mut tokens = attribute.into_iter();
    let TokenTree::Ident(word) = tokens.next()? else { return None };
    match word.unraw().to_string().as_str() {
        "cfg_attr" => {
            let list = split_list(group(tokens.next().as_ref(), Delimiter::Parenthesis)?);
            list.into_iter().skip(1).find_map(check)
        }
        // That keyword has a refusal of its own.
        "unsafe" => None,
        name if ALLOWED.split(' ').any(|allowed| allowed == name) => None,
        name => {
            let title = format!("an extension cannot use the attribute `{name}`");
            let help =
                "remove it; lints, `cfg`, `derive`, `inline`, `repr` and the like are allowed";
            Some(Diagnostic::at(word.span().byte_range(), title).help(help))
        }
    }
}

/// Whether an attribute is `cfg(test)`, or a `cfg(all(...))` that includes `test`.
pub(super) fn is_cfg_test(attribute: TokenStream) -> bool {
    fn needs_test(condition: &[TokenTree]) -> bool {
        match group(condition.get(1), Delimiter::Parenthesis) {
            Some(list) if is_word(condition.first(), "all") => {
                split_list(list).iter().any(|part| needs_test(part))
            }
            _ => condition.len() == 1 && is_word(condition.first(), "test"),
        }
    }
    let tokens: Vec<_> = attribute.into_iter().collect();
    is_word(tokens.first(), "cfg")
        && group(tokens.get(1), Delimiter::Parenthesis)
            .is_some_and(|list| needs_test(&Vec::from_iter(list.stream())))
}

/// Whether the item that has `attribute` is compiled. `None` if that depends on the machine.
pub(super) fn keeps_item(attribute: &[TokenTree]) -> Option<bool> {
    let Some(list) = group(attribute.get(1), Delimiter::Parenthesis) else { return Some(true) };
    match split_list(list).split_first() {
        Some((condition, _)) if is_word(attribute.first(), "cfg") => holds(condition),
        Some((condition, inner)) if is_word(attribute.first(), "cfg_attr") => {
            let kept = inner.iter().try_fold(true, |kept, it| Some(kept & keeps_item(it)?))?;
            Some(kept || !holds(condition)?)
        }
        _ => Some(true),
    }
}

fn holds(condition: &[TokenTree]) -> Option<bool> {
    let parts = || -> Option<Vec<bool>> {
        let list = group(condition.get(1), Delimiter::Parenthesis)?;
        split_list(list).iter().map(|part| holds(part)).collect()
    };
    match condition.first()?.to_string().as_str() {
        "true" => Some(true),
        "false" | "test" | "doc" | "debug_assertions" | "feature" => Some(false),
        "all" => Some(!parts()?.contains(&false)),
        "any" => Some(parts()?.contains(&true)),
        "not" => Some(!*parts()?.first()?),
        _ => None,
    }
}
