//! The types and bounds that an extension may write.
//!
//! Most of `rustc`'s known soundness bugs are here: they make it believe that a type outlives what
//! it borrows. `docs/gate.md` says which rule answers which.

use std::collections::HashSet;

use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BoundLifetimes, Expr, ExprPath, GenericArgument, Ident, Lifetime, LifetimeParam, Path};
use syn::{ReturnType, Type, TypeImplTrait, TypeParamBound, WherePredicate};

use super::syntax::{Verdict, refuse, unlisted};

pub(super) const FUNCTION_POINTER: &str = "an extension cannot use a function pointer";
pub(super) const RAW_POINTER: &str = "an extension cannot use a raw pointer";
pub(super) const DYN: &str = "an extension cannot use `dyn`";
pub(super) const INSTEAD_OF_FUNCTION_POINTER: &str =
    "take an `impl Fn(...)`, or `match` on an enum and call each function by name";
pub(super) const INSTEAD_OF_RAW_POINTER: &str = "use a reference, or an index into a slice";
pub(super) const INSTEAD_OF_DYN: &str = "use an enum, or a generic parameter; for errors, use the prelude's `Result<T>`, and show a cause in `Display`, not in `source`";

/// The associated types of the traits on offer. A tenant's traits have none.
const ASSOCIATED: [&str; 8] =
    ["Err", "Error", "IntoFuture", "IntoIter", "Item", "Output", "Owned", "Target"];

/// The traits that use a supertrait's associated type. Only a tenant's own type can be given one,
/// and so has the supertrait from an `impl` in the file.
const HEIRS: [(&str, &str); 4] = [
    ("DerefMut", "Target"),
    ("DoubleEndedIterator", "Item"),
    ("ExactSizeIterator", "Item"),
    ("IndexMut", "Output"),
];

/// What surrounds a type.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope {
    pub in_impl_item: bool,
    /// For each of [`ASSOCIATED`], whether `Self::` that may be a type which no `impl` spells out.
    pub is_projected: [bool; ASSOCIATED.len()],
    /// A type parameter is in scope, named or as `impl Trait`.
    pub is_generic: bool,
}

pub(super) fn check<'a>(ty: &'a Type, scope: Scope, parameters: &HashSet<String>) -> Verdict<'a> {
    use Type::*;
    match ty {
        FnPtr(_) => refuse(ty, FUNCTION_POINTER, INSTEAD_OF_FUNCTION_POINTER),
        Ptr(_) => raw_pointer(ty),
        Path(named) if named.qself.is_some() || projects(&named.path, 0, scope, parameters) => {
            projection(ty)
        }
        Array(_) | ImplTrait(_) | Infer(_) | Never(_) | Paren(_) | Path(_) | Reference(_)
        | Slice(_) | Tuple(_) => Ok(()),
        _ => unlisted(ty),
    }
}

/// Lets `T::default` by, but not `T::Item::default`.
pub(super) fn check_value_path<'a>(
    value: &'a ExprPath,
    scope: Scope,
    parameters: &HashSet<String>,
) -> Verdict<'a> {
    let is_projected = match &value.qself {
        Some(qualified) => value.path.segments.len() > qualified.position + 1,
        None => projects(&value.path, 1, scope, parameters),
    };
    if is_projected { projection(value) } else { Ok(()) }
}

/// In `impl<I: Iterator> Mine for I`, `Self::Item` is `I::Item`.
pub(super) fn projected_by(item: &syn::ItemImpl) -> [bool; ASSOCIATED.len()] {
    let implemented = item.trait_.as_ref().and_then(|(path, _)| path.segments.last());
    ASSOCIATED.map(|name| {
        let is_declared =
            item.items.iter().any(|it| matches!(it, syn::ImplItem::Type(it) if it.ident == name));
        let is_inherited = HEIRS
            .iter()
            .any(|(heir, own)| *own == name && implemented.is_some_and(|it| it.ident == heir));
        item.generics.type_params().next().is_some() && !is_declared && !is_inherited
    })
}

/// Keeps a trait from passing for one of [`HEIRS`].
pub(super) fn check_trait_name(name: &Ident) -> Verdict<'_> {
    match HEIRS.iter().find(|(heir, _)| name.unraw() == heir) {
        Some((heir, _)) => refuse(
            name,
            format!("only the standard trait may be named `{heir}`"),
            "choose another name",
        ),
        None => Ok(()),
    }
}

/// Whether `path`, less its last `skipped` segments, is an associated type of an unknown type.
fn projects(path: &Path, skipped: usize, scope: Scope, parameters: &HashSet<String>) -> bool {
    let Some(first) = path.segments.first().filter(|_| path.segments.len() > skipped + 1) else {
        return false;
    };
    match first.ident.unraw().to_string().as_str() {
        "Self" => {
            let position =
                ASSOCIATED.iter().position(|name| path.segments[1].ident.unraw() == name);
            !scope.in_impl_item || position.is_some_and(|at| scope.is_projected[at])
        }
        // `rustc` reads the Kelvin sign as a `K`. No other letter of a name becomes ASCII.
        name => parameters.contains(&name.replace('\u{212a}', "K")),
    }
}

/// `rustc` normalizes names, so one outside ASCII has spellings that [`projects`] would miss.
pub(super) fn check_parameter_name(name: &Ident) -> Verdict<'_> {
    if name.to_string().is_ascii() {
        return Ok(());
    }
    refuse(name, "a type parameter's name must be ASCII", "rename it")
}

pub(super) fn check_argument(argument: &GenericArgument) -> Verdict<'_> {
    use GenericArgument::*;
    match argument {
        Constraint(_) => projection(argument),
        AssocType(binding) if binding.generics.is_none() => Ok(()),
        Const(_) | Lifetime(_) | Type(_) => Ok(()),
        _ => unlisted(argument),
    }
}

pub(super) fn check_bound(bound: &TypeParamBound) -> Verdict<'_> {
    match bound {
        TypeParamBound::Trait(bound) => check_binder(&bound.lifetimes),
        TypeParamBound::Lifetime(lifetime) => check_outlived(lifetime),
        TypeParamBound::PreciseCapture(_) => Ok(()),
        _ => unlisted(bound),
    }
}

pub(super) fn check_predicate(predicate: &WherePredicate) -> Verdict<'_> {
    match predicate {
        WherePredicate::Type(predicate) => check_binder(&predicate.lifetimes),
        WherePredicate::Lifetime(predicate) => predicate.bounds.iter().try_for_each(check_outlived),
        _ => unlisted(predicate),
    }
}

pub(super) fn check_lifetime_parameter(parameter: &LifetimeParam) -> Verdict<'_> {
    parameter.bounds.iter().try_for_each(check_outlived)
}

/// Given `impl Trait + 'a`, a caller tracks no other lifetime. In generic code the hidden type may
/// be an associated one, which `rustc` can wrongly believe to outlive `'a`.
pub(super) fn check_result(result: &ReturnType, scope: Scope) -> Verdict<'_> {
    let (ReturnType::Type(_, ty), true) = (result, scope.is_generic) else { return Ok(()) };
    let mut bounds = impl_traits(ty).into_iter().flat_map(|opaque| &opaque.bounds);
    match bounds.find(|it| matches!(it, TypeParamBound::Lifetime(it) if it.ident != "static")) {
        Some(lifetime) => refuse(
            lifetime,
            "a generic function's `impl Trait` result cannot have a lifetime bound",
            "remove it: in edition 2024 the result may borrow from every parameter without it",
        ),
        None => Ok(()),
    }
}

/// Each `impl Trait` in a type.
pub(super) fn impl_traits(ty: &Type) -> Vec<&TypeImplTrait> {
    struct Found<'a>(Vec<&'a TypeImplTrait>);
    impl<'a> Visit<'a> for Found<'a> {
        fn visit_type_impl_trait(&mut self, ty: &'a TypeImplTrait) {
            self.0.push(ty);
            visit::visit_type_impl_trait(self, ty);
        }

        // An array's length may hold functions, which have their own turn.
        fn visit_expr(&mut self, _: &'a Expr) {}
    }
    let mut found = Found(Vec::new());
    found.visit_type(ty);
    found.0
}

pub(super) fn raw_pointer(node: &dyn Spanned) -> Verdict<'_> {
    refuse(node, RAW_POINTER, INSTEAD_OF_RAW_POINTER)
}

fn projection(node: &dyn Spanned) -> Verdict<'_> {
    refuse(
        node,
        "an extension cannot name or bound another type's associated type",
        "write the type itself, or give it a parameter, as in `I: Iterator<Item = T>, T: Ord` or `T: FromStr<Err = E>`",
    )
}

fn check_binder(binder: &Option<BoundLifetimes>) -> Verdict<'_> {
    let Some(binder) = binder else { return Ok(()) };
    refuse(
        binder,
        "an extension cannot use a higher-ranked bound",
        "leave the lifetime out, as in `Fn(&str) -> &str`, or declare it on the function",
    )
}

fn check_outlived(lifetime: &Lifetime) -> Verdict<'_> {
    if lifetime.ident.unraw() != "static" {
        return Ok(());
    }
    refuse(
        lifetime,
        "an extension cannot use `'static` as a bound",
        "remove it: nothing outlives a call. `&'static str` is allowed",
    )
}
