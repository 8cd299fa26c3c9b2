//! The rules on single tokens: the keywords and macros that are refused wherever they stand.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};

use super::types::{DYN, INSTEAD_OF_DYN};
use super::{Outline, attributes, paths};
use crate::diagnostic::{Diagnostic, SHOWN_LIMIT};

/// Applies the rules to a file whose nesting is bounded, and notes its derives in `outline`.
pub(super) fn check(tokens: &TokenStream, outline: &mut Outline) -> Result<(), Vec<Diagnostic>> {
    let mut errors = Vec::new();
    scan(tokens.clone(), outline, &mut errors);
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn scan(tokens: TokenStream, outline: &mut Outline, errors: &mut Vec<Diagnostic>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for at in 0..tokens.len() {
        let (before, rest) = tokens.split_at(at);
        match &rest[0] {
            _ if errors.len() > SHOWN_LIMIT => return,
            TokenTree::Ident(word) => {
                errors.extend(check_word(before, word, &rest[1..]));
                paths::check(before, rest, outline, errors);
            }
            TokenTree::Group(group) => {
                if is_attribute(before, group) {
                    errors.extend(attributes::check(group.stream(), outline).err());
                }
                scan(group.stream(), outline, errors);
            }
            TokenTree::Punct(_) | TokenTree::Literal(_) => {}
        }
    }
}

fn check_word(before: &[TokenTree], word: &Ident, after: &[TokenTree]) -> Option<Diagnostic> {
    let refuse =
        |title: &str, help: &str| Some(Diagnostic::at(word.span().byte_range(), title).help(help));
    let is_invoked =
        is_punct(after.first(), '!') && matches!(after.get(1), Some(TokenTree::Group(_)));
    match word.to_string().as_str() {
        "unsafe" => refuse(
            "an extension cannot use `unsafe`",
            "it shares a process with other tenants, so all of it must be safe Rust",
        ),
        "static" if !is_punct(before.last(), '\'') => refuse(
            "an extension cannot have a `static`",
            "use a `const` for a fixed value, and a record for what must outlive the call",
        ),
        "extern" if !is_extern_crate_alloc(after) => refuse(
            "an extension cannot use `extern`",
            "it links to no other code; `tenon_sdk`, `core` and `alloc` need no declaring",
        ),
        "dyn" => refuse(DYN, INSTEAD_OF_DYN),
        "macro_rules" | "r#macro_rules" if is_punct(after.first(), '!') => refuse(
            "an extension cannot define a macro",
            "write a function, or a generic one: the gate cannot see what a macro expands to",
        ),
        // The parser takes quadratic time over a chain of these.
        name @ ("become" | "box" | "builtin")
            if name != "builtin" || is_punct(after.first(), '#') =>
        {
            refuse(
                &format!("`{name}` is reserved for unstable Rust"),
                "remove it, or choose another name",
            )
        }
        "mod" if group(after.get(1), Delimiter::Brace).is_none() => refuse(
            "a module cannot be in another file",
            "an extension is one file; write `mod name { ... }`",
        ),
        name if is_invoked => {
            let name = name.trim_start_matches("r#");
            refuse(&format!("an extension cannot use `{name}!`"), instead_of_macro(name)?)
        }
        _ => None,
    }
}

/// Advice on the well-known macros that are not on offer.
fn instead_of_macro(name: &str) -> Option<&'static str> {
    Some(match name {
        "include" | "include_bytes" | "include_str" => {
            "a build reads no other file; put the data in a `const` or a record"
        }
        "env" | "option_env" => "a build has no environment; use a `const` or a record",
        "asm" | "global_asm" | "naked_asm" => "write it in safe Rust",
        "print" | "println" | "eprint" | "eprintln" | "dbg" => {
            "write `db.log(format!(...))`, which `tenon ext logs` shows"
        }
        "thread_local" => "keep what must outlive the call in a record",
        _ => return None,
    })
}

/// `no_std` habit, and harmless.
fn is_extern_crate_alloc(after: &[TokenTree]) -> bool {
    is_word(after.first(), "crate") && is_word(after.get(1), "alloc") && is_punct(after.get(2), ';')
}

fn is_attribute(before: &[TokenTree], brackets: &Group) -> bool {
    let mut back = before.iter().rev().skip_while(|token| is_punct(Some(token), '!')).take(1);
    brackets.delimiter() == Delimiter::Bracket && is_punct(back.next(), '#')
}

pub(super) fn is_punct(token: Option<&TokenTree>, character: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == character)
}

pub(super) fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(ident)) if ident == word)
}

pub(super) fn group(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<&Group> {
    match token {
        Some(TokenTree::Group(group)) if group.delimiter() == delimiter => Some(group),
        _ => None,
    }
}

/// The items of a list with commas between.
pub(super) fn split_list(list: &Group) -> Vec<Vec<TokenTree>> {
    let tokens: Vec<_> = list.stream().into_iter().collect();
    let items = tokens.split(|token| is_punct(Some(token), ','));
    items.filter(|item| !item.is_empty()).map(<[_]>::to_vec).collect()
}
