//! Bounds the stack and the time that parsing a file can take, without parsing it.
//!
//! Brackets are not the only way down: `!!!x`, `A<A<A>>` and `a + b + c` all make deep trees. But
//! each level takes at least one token of one *run*: a statement, a list's item or a match arm. So
//! a run is no deeper than its length plus the deepest run inside its brackets.

use proc_macro2::{Delimiter, Literal, Spacing, TokenStream, TokenTree};

use super::tokens::is_punct;
use crate::diagnostic::Diagnostic;

const BRACKET_LIMIT: usize = 128;
const DEPTH_LIMIT_TOKENS: usize = 4096;

/// A token can take 600 bytes of the syntax tree, which lies in the server's own memory.
const FILE_LIMIT_TOKENS: usize = 250_000;

/// The parser reads a number in quadratic time.
const NUMBER_LIMIT_BYTES: usize = 256;

/// Refuses a file that nests too deeply, or has too many tokens.
pub(super) fn check(tokens: &TokenStream) -> Result<(), Diagnostic> {
    depth(tokens.clone(), 0, &mut 0).map(drop)
}

/// Bounds the depth of the deepest run in `tokens`, which stand inside that many `brackets`.
/// `seen` counts the tokens of the whole file.
fn depth(tokens: TokenStream, brackets: usize, seen: &mut usize) -> Result<usize, Diagnostic> {
    let (mut run, mut deepest, mut previous) = (Run::default(), 0, None);
    for token in tokens {
        run.push(&token, previous.as_ref());
        let refuse = |title, help| Err(Diagnostic::at(token.span().byte_range(), title).help(help));
        *seen += 1;
        match &token {
            _ if *seen > FILE_LIMIT_TOKENS => {
                let title = format!("the file has more than {FILE_LIMIT_TOKENS} tokens");
                return refuse(title, "split the extension, or keep large tables in byte strings");
            }
            TokenTree::Group(group) if brackets == BRACKET_LIMIT => {
                let title = format!("brackets nest more than {BRACKET_LIMIT} deep");
                let error = Diagnostic::at(group.span_open().byte_range(), title);
                return Err(error.help("move the inner part into a function of its own"));
            }
            TokenTree::Group(group) => {
                run.inner_depth = run.inner_depth.max(depth(group.stream(), brackets + 1, seen)?);
            }
            TokenTree::Literal(literal) if is_long_number(literal) => {
                let title = format!("this number is longer than {NUMBER_LIMIT_BYTES} characters");
                return refuse(title, "no type has that many digits");
            }
            _ => {}
        }
        deepest = deepest.max(run.len + run.inner_depth);
        if deepest > DEPTH_LIMIT_TOKENS {
            let title = format!("this statement is longer than {DEPTH_LIMIT_TOKENS} tokens");
            return refuse(
                title,
                "split it up; in a list, put brackets around items that hold `<` or `|`",
            );
        }
        previous = Some(token);
    }
    Ok(deepest)
}

#[derive(Default)]
struct Run {
    len: usize,
    inner_depth: usize,
    /// With `seen_bar`, whether a comma may lie in generic arguments or a closure's parameters.
    open_angles: usize,
    seen_bar: bool,
    was_operator: bool,
}

impl Run {
    /// Adds `token` to this run, or starts the next one with it.
    fn push(&mut self, token: &TokenTree, previous: Option<&TokenTree>) {
        let is_joined_to = |c| {
            matches!(previous, Some(TokenTree::Punct(it))
                if it.as_char() == c && it.spacing() == Spacing::Joint)
        };
        let follows_block =
            matches!(previous, Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Brace);
        let starts_next = match token {
            TokenTree::Punct(punct) => match punct.as_char() {
                ';' => true,
                ',' => self.open_angles == 0 && !self.seen_bar,
                '#' => follows_block,
                '>' if is_joined_to('=') => true,
                other => {
                    let closes = other == '>' && self.open_angles > 0 && !is_joined_to('-');
                    // No generic arguments or parameters follow a literal.
                    let is_operator = matches!(previous, Some(TokenTree::Literal(_)))
                        || (self.was_operator && is_joined_to(other));
                    self.was_operator = is_operator;
                    self.open_angles += usize::from(other == '<' && !is_operator);
                    self.open_angles -= usize::from(closes);
                    self.seen_bar |= other == '|';
                    false
                }
            },
            TokenTree::Ident(word) => {
                follows_block && !["else", "as", "in"].iter().any(|it| word == it)
            }
            TokenTree::Group(_) | TokenTree::Literal(_) => false,
        };
        if starts_next {
            *self = Self::default();
        }
        // Attributes are parsed in a loop, and each line of documentation is one.
        self.len += usize::from(!is_punct(Some(token), '#') && !is_punct(previous, '#'));
    }
}

fn is_long_number(literal: &Literal) -> bool {
    let text = literal.to_string();
    text.len() > NUMBER_LIMIT_BYTES && text.starts_with(|c: char| c.is_ascii_digit())
}
