//! The rules on single tokens: the keywords and macros through which code could reach the host.
//!
//! A macro can rearrange its tokens at will, but cannot make a keyword. So inside macros the
//! keywords themselves are refused, whatever stands around them.

use std::ops::Range;

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};

use super::{attributes, paths};
use crate::diagnostic::{Diagnostic, SHOWN_LIMIT};

#[derive(Default)]
pub(super) struct Findings {
    pub errors: Vec<Diagnostic>,
    /// The `#[cfg(test)]` modules. No rule was applied to them, so `rustc` must not see them.
    pub test_modules: Vec<Range<usize>>,
}

/// Applies the rules to a file whose nesting is bounded.
pub(super) fn scan(tokens: &TokenStream) -> Findings {
    let mut findings = Findings::default();
    findings.scan(tokens.clone(), false);
    findings
}

impl Findings {
    fn scan(&mut self, tokens: TokenStream, in_macro: bool) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let (mut at, mut attributes_end) = (0, 0);
        while at < tokens.len() && self.errors.len() <= SHOWN_LIMIT {
            let (before, rest) = tokens.split_at(at);
            if !in_macro && at >= attributes_end {
                let attributes = outer_attributes(rest);
                attributes_end = at + attributes.len();
                if let Some(module) = test_module(attributes, rest) {
                    let bytes = |token: &TokenTree| token.span().byte_range();
                    let last = &module[module.len() - 1];
                    self.test_modules.push(bytes(&module[0]).start..bytes(last).end);
                    at += module.len();
                    continue;
                }
            }
            match &rest[0] {
                TokenTree::Ident(word) => {
                    self.errors.extend(check_word(before, word, &rest[1..], in_macro));
                    paths::check(before, rest, &mut self.errors);
                }
                TokenTree::Group(group) => {
                    if is_attribute(before, group) {
                        self.errors.extend(attributes::check(group.stream()));
                    }
                    self.scan(group.stream(), in_macro || opens_macro(before));
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            at += 1;
        }
    }
}

fn check_word(
    before: &[TokenTree],
    word: &Ident,
    after: &[TokenTree],
    in_macro: bool,
) -> Option<Diagnostic> {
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
        "extern" if in_macro || !is_extern_crate_alloc(after) => refuse(
            "an extension cannot use `extern`",
            "it links to no other code; `tenon_sdk`, `core` and `alloc` need no declaring",
        ),
        "mod" if in_macro => {
            refuse("a macro cannot declare a module", "declare the module outside the macro")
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

/// Whether the next group is a macro's input or body. It errs toward yes, as in `if !(a)`.
fn opens_macro(before: &[TokenTree]) -> bool {
    match before {
        [.., TokenTree::Ident(_), bang] if is_punct(Some(bang), '!') => true,
        [.., TokenTree::Ident(rules), bang, _] if is_punct(Some(bang), '!') => {
            rules == "macro_rules" || rules == "r#macro_rules"
        }
        _ => false,
    }
}

/// The `#[...]` attributes at the start of `tokens`.
fn outer_attributes(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_attribute = |pair: &&[TokenTree]| {
        is_punct(pair.first(), '#') && group(pair.get(1), Delimiter::Bracket).is_some()
    };
    &tokens[..2 * tokens.chunks(2).take_while(is_attribute).count()]
}

/// The test module at the start of `tokens`, which open with `attributes`.
fn test_module<'a>(attributes: &[TokenTree], tokens: &'a [TokenTree]) -> Option<&'a [TokenTree]> {
    let mut brackets = attributes.iter().filter_map(|it| group(Some(it), Delimiter::Bracket));
    brackets.find(|it| attributes::is_cfg_test(it.stream()))?;
    let mut at = attributes.len();
    if is_word(tokens.get(at), "pub") {
        at += 1 + usize::from(group(tokens.get(at + 1), Delimiter::Parenthesis).is_some());
    }
    let body = tokens.get(at + 2);
    let has_body = is_punct(body, ';') || group(body, Delimiter::Brace).is_some();
    (is_word(tokens.get(at), "mod") && has_body).then(|| &tokens[..at + 3])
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
