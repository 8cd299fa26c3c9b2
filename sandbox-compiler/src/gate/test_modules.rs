//! Finds the `#[cfg(test)]` modules, which are cut out before the rules or `rustc` see a file.

use std::ops::Range;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::attributes;
use super::tokens::{group, is_punct, is_word};

/// The bytes of each test module, in order.
pub(super) fn find(tokens: &TokenStream) -> Vec<Range<usize>> {
    let tokens: Vec<_> = tokens.clone().into_iter().collect();
    let (mut modules, mut at) = (Vec::new(), 0);
    while at < tokens.len() {
        let rest = &tokens[at..];
        let attributes = outer_attributes(rest);
        if let Some(module @ [first, .., last]) = test_module(attributes, rest) {
            modules.push(first.span().byte_range().start..last.span().byte_range().end);
            at += module.len();
            continue;
        }
        if let TokenTree::Group(group) = &rest[0] {
            modules.extend(find(&group.stream()));
        }
        at += attributes.len().max(1);
    }
    modules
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
