//! Holds the paths that start at a crate to what is on offer, and says what to write instead.

use proc_macro2::{Delimiter, Ident, Span, TokenTree};
use syn::ext::IdentExt;

use super::Outline;
use super::tokens::{group, is_punct, is_word, split_list};
use crate::diagnostic::{Diagnostic, SHOWN_LIMIT};
use crate::offer::{DIRECT, Extent, OFFERS, Offer};

/// As many segments after the crate's name as any rule or advice reads.
const SEGMENTS_READ: usize = 2;

/// Each path in a tree copies the segments above it. No name on offer is as long as this.
const NAME_LIMIT_CHARS: usize = 64;

/// Checks the path or the tree of imports that starts at `rest[0]`, if one does.
pub(super) fn check(
    before: &[TokenTree],
    rest: &[TokenTree],
    outline: &mut Outline,
    errors: &mut Vec<Diagnostic>,
) {
    let [TokenTree::Ident(root), after @ ..] = rest else { return };
    let root_name = root.unraw().to_string();
    if Extent::is_needed_for(&root_name) {
        outline.extent = Extent::Typed;
    }
    if let Some((_, items)) = DIRECT.iter().find(|(name, _)| *name == root_name) {
        return errors.extend(check_direct(root, items, after));
    }
    let offer = Offer::named(&root_name);
    if (offer.is_none() && root_name != "std") || continues_path(before) {
        return;
    }
    let mut leaves = Vec::new();
    match after_separator(after) {
        Some(tree) => collect(tree, Vec::new(), root.span(), &mut leaves),
        None if is_word(before.last(), "use") => leaves.push((Vec::new(), root.span())),
        None => {}
    }
    if root_name == "tenon_sdk"
        && leaves
            .iter()
            .any(|(path, _)| path.first().is_some_and(|it| Extent::is_needed_to_import(it)))
    {
        outline.extent = Extent::Typed;
    }
    let refusals = leaves.into_iter().filter_map(|(path, last)| {
        let shown = [std::slice::from_ref(&root_name), &path].concat().join("::");
        let (title, help) = match offer {
            Some(offer) if offer.has(&path) => return None,
            Some(offer) => {
                (format!("an extension cannot use `{shown}`"), offer.alternatives(&path))
            }
            None => (format!("an extension has no `std`, so no `{shown}`"), instead_of_std(&path)),
        };
        Some(Diagnostic::at(last.byte_range(), title).help(help))
    });
    errors.extend(refusals.take(SHOWN_LIMIT + 1));
}

/// The name of a crate with no facade must lead straight to `items`, wherever it stands, so that no
/// glob or rename reaches the rest. `serde(...)` is its attribute, and no crate can be called.
fn check_direct(root: &Ident, items: &str, after: &[TokenTree]) -> Option<Diagnostic> {
    if root == "serde" && group(after.first(), Delimiter::Parenthesis).is_some() {
        return None;
    }
    let mut leaves = Vec::new();
    collect(after_separator(after).unwrap_or_default(), Vec::new(), root.span(), &mut leaves);
    let is_listed = |path: &[String]| {
        items
            .split(' ')
            .any(|it| path.first().is_some_and(|first| it == first) || it == path.join("::"))
    };
    let (_, last) = leaves.iter().find(|(path, _)| !is_listed(path))?;
    let help = format!("import each by name, or from the prelude: {}", items.replace(' ', ", "));
    Some(
        Diagnostic::at(
            last.byte_range(),
            format!("an extension can use only a part of `{}`", root.unraw()),
        )
        .help(help),
    )
}

/// Whether the next word is a later segment, as in `Db::alloc` and unlike in `use ::alloc`.
fn continues_path(before: &[TokenTree]) -> bool {
    let [.., owner, first, second] = before else { return false };
    let is_name = matches!(owner, TokenTree::Ident(_)) && !is_word(Some(owner), "use");
    is_name && is_punct(Some(first), ':') && is_punct(Some(second), ':')
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    (is_punct(tokens.first(), ':') && is_punct(tokens.get(1), ':')).then(|| &tokens[2..])
}

/// Lists the paths in `tree`, each with the place of its last segment.
fn collect(
    tree: &[TokenTree],
    mut path: Vec<String>,
    last: Span,
    leaves: &mut Vec<(Vec<String>, Span)>,
) {
    match (tree.first(), group(tree.first(), Delimiter::Brace)) {
        (Some(TokenTree::Ident(word)), _) if word != "self" && path.len() < SEGMENTS_READ => {
            path.push(word.unraw().to_string().chars().take(NAME_LIMIT_CHARS).collect());
            collect(after_separator(&tree[1..]).unwrap_or_default(), path, word.span(), leaves);
        }
        (_, Some(list)) if path.len() < SEGMENTS_READ => {
            split_list(list).iter().for_each(|item| collect(item, path.clone(), last, leaves));
        }
        _ => leaves.push((path, last)),
    }
}

fn instead_of_std(path: &[String]) -> String {
    let mut names = path.iter().map(String::as_str);
    let advice = match (names.next(), names.next()) {
        (None, _) => "import from `tenon_sdk::prelude`, `core` and `alloc`",
        (Some("collections"), Some("HashMap" | "hash_map")) => "use `BTreeMap`, from the prelude",
        (Some("collections"), Some("HashSet" | "hash_set")) => "use `BTreeSet`, from the prelude",
        (Some("time"), Some("Instant" | "SystemTime" | "UNIX_EPOCH")) => "use `db.now_ms()`",
        (Some("sync" | "thread"), _) => {
            "a call is one transaction on one thread; it needs no locks"
        }
        (Some("net"), Some(name)) if !name.contains("Addr") => "a call reaches only its records",
        _ => match OFFERS[..2].iter().find(|offer| offer.has(path)) {
            Some(offer) => return format!("write `{}::{}`", offer.name, path.join("::")),
            None => "a call reaches only its records, through `db`",
        },
    };
    advice.into()
}
