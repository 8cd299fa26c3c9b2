//! Bounds how deep a parser could recurse into a file, without parsing it.
//!
//! Brackets are not the only way down: `!!!x`, `A<A<A>>` and `a + b + c` all make deep trees. But
//! each level takes at least one token of one statement, list item or match arm. So the depth at a
//! token is at most the length of its *run*: the tokens of that construct and of those around it.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

use crate::diagnostic::Diagnostic;

const BRACKET_LIMIT: usize = 128;
const RUN_LIMIT_TOKENS: usize = 4096;

/// Refuses a file that nests too deeply.
pub(super) fn check(tokens: &TokenStream) -> Result<(), Diagnostic> {
    descend(tokens.clone(), 0, 0)
}

fn descend(tokens: TokenStream, brackets: usize, outer_run: usize) -> Result<(), Diagnostic> {
    let mut run = outer_run;
    // Generic arguments and a closure's parameters hold commas with no brackets around them.
    let (mut open_angles, mut seen_bar) = (0usize, false);
    let mut previous = None;
    for token in tokens {
        let follows = |c| {
            matches!(&previous, Some(TokenTree::Punct(it))
                if it.as_char() == c && it.spacing() == Spacing::Joint)
        };
        let follows_block =
            matches!(&previous, Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Brace);
        let starts_run = match &token {
            TokenTree::Punct(punct) => match punct.as_char() {
                ';' => true,
                ',' => open_angles == 0 && !seen_bar,
                '#' => follows_block,
                '>' if follows('=') && open_angles == 0 => true,
                other => {
                    seen_bar |= other == '|';
                    open_angles += usize::from(other == '<');
                    open_angles -= usize::from(other == '>' && open_angles > 0 && !follows('-'));
                    false
                }
            },
            TokenTree::Ident(word) => {
                follows_block && word != "else" && word != "as" && word != "in"
            }
            TokenTree::Group(_) | TokenTree::Literal(_) => false,
        };
        if starts_run {
            (run, open_angles, seen_bar) = (outer_run, 0, false);
        }
        run += usize::from(!is_attribute_part(&token, previous.as_ref()));
        if run > RUN_LIMIT_TOKENS {
            let title = format!("this statement is longer than {RUN_LIMIT_TOKENS} tokens");
            return Err(Diagnostic::at(token.span().byte_range(), title).help("split it up"));
        }
        if let TokenTree::Group(group) = &token {
            if brackets == BRACKET_LIMIT {
                let title = format!("brackets nest more than {BRACKET_LIMIT} deep");
                let error = Diagnostic::at(group.span_open().byte_range(), title);
                return Err(error.help("move the inner part into a function of its own"));
            }
            descend(group.stream(), brackets + 1, run)?;
        }
        previous = Some(token);
    }
    Ok(())
}

/// Attributes are parsed in a loop, and each line of documentation is one.
fn is_attribute_part(token: &TokenTree, previous: Option<&TokenTree>) -> bool {
    let is_hash = |token: &TokenTree| super::tokens::is_punct(Some(token), '#');
    is_hash(token) || previous.is_some_and(is_hash)
}
