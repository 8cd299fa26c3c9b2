//! The structs and enums that have derives.
//!
//! A derive copies field types, bounds and discriminants into code that the check of the MIR passes
//! over, where other names are in scope. So those parts may declare nothing, and must mean the same
//! in both places.

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, Item};

use super::syntax::{Verdict, refuse};

/// These derives write unsafe code from what they read.
const ZEROCOPY: &str = "FromBytes Immutable IntoBytes KnownLayout Unaligned";

pub(super) fn check(item: &Item) -> Verdict<'_> {
    let (attributes, generics) = match item {
        Item::Struct(declared) => (&declared.attrs, &declared.generics),
        Item::Enum(declared) => (&declared.attrs, &declared.generics),
        _ => return Ok(()),
    };
    let is_view = mention(attributes, ZEROCOPY);
    if !generics.params.is_empty() && (is_view || mention(attributes, "packed")) {
        let title = "a struct that is packed, or is a view, cannot be generic";
        return refuse(generics, title, "give its fields concrete types");
    }
    if let (Item::Enum(declared), true) = (item, is_view) {
        let help = "use a struct with an integer, and `match` on that";
        return refuse(&declared.enum_token, "an `enum` cannot be a view", help);
    }
    let mut copied = Copied { is_view, verdict: Ok(()) };
    if mention(attributes, "derive") {
        copied.visit_item(item);
    }
    copied.verdict
}

struct Copied<'a> {
    is_view: bool,
    verdict: Verdict<'a>,
}

const HOLDS_CODE: &str = "a type with a derive cannot have a block or a macro in it";
const NAME_IT: &str = "give the value a name with `const`, and use that";

impl<'a> Visit<'a> for Copied<'a> {
    fn visit_attribute(&mut self, _: &'a Attribute) {}

    fn visit_block(&mut self, block: &'a syn::Block) {
        self.verdict = refuse(block, HOLDS_CODE, NAME_IT);
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        self.verdict = refuse(call, HOLDS_CODE, NAME_IT);
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        let first = &path.segments[0].ident;
        let name = first.unraw().to_string();
        // serde's own names start with the first of these, and zerocopy's with either.
        if name.starts_with(['_', 'ẕ']) || (self.is_view && name == "Self") {
            let title = format!("a type with a derive cannot refer to `{name}`");
            self.verdict = refuse(first, title, "the derive has such names itself; use another");
        }
        visit::visit_path(self, path);
    }
}

/// Whether any has one of `words` at any depth, and so also under a `cfg_attr`.
fn mention(attributes: &[Attribute], words: &str) -> bool {
    fn has(tokens: TokenStream, words: &str) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Group(group) => has(group.stream(), words),
            TokenTree::Ident(word) => words.split(' ').any(|it| word.unraw() == it),
            _ => false,
        })
    }
    attributes.iter().any(|it| has(quote::ToTokens::to_token_stream(&it.meta), words))
}
