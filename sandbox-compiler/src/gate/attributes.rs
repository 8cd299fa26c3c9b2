//! The attributes that an extension may use, and what its `cfg` conditions come to.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::ext::IdentExt;

use super::Outline;
use super::tokens::{group, is_word, split_list};
use crate::diagnostic::Diagnostic;

/// The attributes whose arguments never become code, and so go unread.
const INERT: &str = "allow cfg clippy cold default deny deprecated diagnostic doc expect forbid \
    ignore inline macro_use must_use no_std non_exhaustive rustfmt should_panic test track_caller \
    warn";

/// The code that these write is trusted: the check of the MIR passes over it.
const DERIVES: &str = "Clone Copy Debug Default Deserialize Eq FromBytes Hash Immutable IntoBytes \
    KnownLayout Ord PartialEq PartialOrd Serialize Unaligned";

const REPRS: &str = "C Rust packed transparent i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize";

/// Those of serde's settings that hold no code, and mean the same in postcard and in JSON.
const SERDE: &str =
    "alias borrow default deny_unknown_fields rename rename_all rename_all_fields skip transparent";

/// Checks what stands between an attribute's brackets, and notes its derives in `outline`.
pub(super) fn check(
    attribute: impl IntoIterator<Item = TokenTree>,
    outline: &mut Outline,
) -> Result<(), Diagnostic> {
    let mut tokens = attribute.into_iter();
    let Some(first) = tokens.next() else { return Ok(()) };
    let list = group(tokens.next().as_ref(), Delimiter::Parenthesis).map(split_list);
    match (name_of(&first).as_str(), list) {
        ("cfg_attr", Some(list)) => list.into_iter().skip(1).try_for_each(|it| check(it, outline)),
        ("derive", Some(list)) => list.iter().try_for_each(|path| {
            let help = || {
                format!("write the `impl`; these can be derived: {}", DERIVES.replace(' ', ", "))
            };
            require(&path[path.len() - 1], DERIVES, "the derive", help)?;
            outline.trust_derive(path[0].span());
            Ok(())
        }),
        ("repr", Some(list)) => list.iter().try_for_each(|hint| {
            let help = || {
                "remove it; `C`, `packed`, `transparent` and the integer types are allowed".into()
            };
            require(&hint[0], REPRS, "the representation", help)
        }),
        ("serde", Some(list)) => list.iter().try_for_each(|setting| {
            let help = || {
                format!(
                    "postcard needs every field in order, and a string may hold no code; use {}",
                    SERDE.replace(' ', ", ")
                )
            };
            require(&setting[0], SERDE, "the serde setting", help)?;
            check_serde_code(setting)
        }),
        // That keyword has a refusal of its own.
        ("unsafe", _) => Ok(()),
        _ => require(&first, INERT, "the attribute", || {
            "remove it; lints, `cfg`, `derive`, `inline`, `repr` and the like are allowed".into()
        }),
    }
}

/// The rules on derives go by these names, so nothing else may take one.
pub(super) fn is_derive_name(name: &str) -> bool {
    name == "derive" || DERIVES.split(' ').any(|it| it == name)
}

/// Two of those settings take a string that becomes code.
fn check_serde_code(setting: &[TokenTree]) -> Result<(), Diagnostic> {
    let (name, Some(last)) = (name_of(&setting[0]), setting[1..].last()) else { return Ok(()) };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let text = last.to_string();
    let text = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let is_allowed = match name.as_str() {
        "default" => text.is_some_and(|text| text.chars().all(is_plain) && !text.starts_with('_')),
        "borrow" => false,
        _ => true,
    };
    if is_allowed {
        return Ok(());
    }
    let title = format!("serde's `{name}` cannot take this value in an extension");
    Err(Diagnostic::at(last.span().byte_range(), title)
        .help("leave the value out; `default` may also name a function in this module"))
}

/// Refuses `word`, which names `what`, unless it is `listed`.
fn require(
    word: &TokenTree,
    listed: &str,
    what: &str,
    help: impl FnOnce() -> String,
) -> Result<(), Diagnostic> {
    let name = name_of(word);
    if listed.split(' ').any(|it| it == name) {
        return Ok(());
    }
    let title = format!("an extension cannot use {what} `{name}`");
    Err(Diagnostic::at(word.span().byte_range(), title).help(help()))
}

fn name_of(token: &TokenTree) -> String {
    match token {
        TokenTree::Ident(word) => word.unraw().to_string(),
        TokenTree::Group(_) => "...".into(),
        other => other.to_string(),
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
