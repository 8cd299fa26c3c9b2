//! The items that an extension may declare, in a module, a trait or an `impl`.

use syn::{Generics, ImplItem, Item, ReturnType, Signature, TraitItem};

use super::syntax::{Verdict, refuse, unlisted};
use super::types::impl_traits;

pub(super) fn check(item: &Item) -> Verdict<'_> {
    match item {
        Item::Union(union) => {
            refuse(&union.union_token, "an extension cannot have a `union`", "use an `enum`")
        }
        Item::Trait(declared) => match declared.generics.lifetimes().next() {
            Some(lifetime) => refuse(
                lifetime,
                "a trait cannot have a lifetime parameter",
                "put the lifetime on the methods that need it",
            ),
            None => super::types::check_trait_name(&declared.ident),
        },
        Item::Enum(_) | Item::Struct(_) => super::derived::check(item),
        // The rules on tokens have let only `extern crate alloc` by.
        Item::Const(_)
        | Item::ExternCrate(_)
        | Item::Fn(_)
        | Item::Impl(_)
        | Item::Macro(_)
        | Item::Mod(_)
        | Item::Type(_)
        | Item::Use(_) => Ok(()),
        _ => unlisted(item),
    }
}

pub(super) fn check_in_trait(item: &TraitItem) -> Verdict<'_> {
    match item {
        TraitItem::Const(_) => Ok(()),
        TraitItem::Fn(method) if hides_result(&method.sig) => refuse(
            &method.sig.ident,
            "a trait's method cannot be `async` or return `impl Trait`",
            "return a named type, or make it a function outside the trait",
        ),
        TraitItem::Fn(_) => Ok(()),
        TraitItem::Type(ty) => refuse(
            &ty.ident,
            "an extension's own trait cannot have an associated type",
            "give the trait a type parameter: `trait Source<T>`",
        ),
        _ => unlisted(item),
    }
}

pub(super) fn check_in_impl(item: &ImplItem) -> Verdict<'_> {
    match item {
        ImplItem::Type(ty) if !is_empty(&ty.generics) => refuse(
            &ty.ident,
            "an associated type cannot have parameters or a `where` clause",
            "put them on the `impl`",
        ),
        ImplItem::Const(_) | ImplItem::Fn(_) | ImplItem::Type(_) => Ok(()),
        _ => unlisted(item),
    }
}

/// Whether `rustc` gives the method's result a generic associated type of its own.
fn hides_result(signature: &Signature) -> bool {
    signature.asyncness.is_some()
        || matches!(&signature.output, ReturnType::Type(_, ty) if !impl_traits(ty).is_empty())
}

fn is_empty(generics: &Generics) -> bool {
    generics.params.is_empty() && generics.where_clause.is_none()
}
