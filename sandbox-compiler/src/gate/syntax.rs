//! Walks the syntax tree, macro arguments included, and holds each node to its allow-list.
//!
//! Each list is a `match` that ends in a refusal, so syntax that a later parser learns stays out.

use std::collections::HashSet;
use std::mem;

use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Expr, File, GenericParam, Generics, Ident, ImplItem, Item, Pat, Type};

use super::macros::{self, Argument};
use super::outline::Outline;
use super::types::Scope;
use super::{items, types};
use crate::diagnostic::{Diagnostic, SHOWN_LIMIT};

/// Why a node is refused. Finding its place takes time, so that waits until it is to be shown.
pub(super) struct Refused<'a> {
    node: &'a dyn Spanned,
    title: String,
    help: String,
}

pub(super) type Verdict<'a, T = ()> = Result<T, Refused<'a>>;

pub(super) fn refuse<'a, T>(
    node: &'a dyn Spanned,
    title: impl Into<String>,
    help: impl Into<String>,
) -> Verdict<'a, T> {
    Err(Refused { node, title: title.into(), help: help.into() })
}

/// The end of every allow-list.
pub(super) fn unlisted(node: &dyn Spanned) -> Verdict<'_> {
    refuse(node, "an extension cannot use this syntax", "write it in plain, stable Rust")
}

/// Applies the rules to a file whose nesting is bounded, and notes its items in `outline`.
pub(super) fn check(file: &File, outline: &mut Outline) -> Result<(), Vec<Diagnostic>> {
    let mut walk = Walk {
        errors: Vec::new(),
        outline,
        type_parameters: HashSet::new(),
        scope: Scope::default(),
        macro_depth: 0,
    };
    walk.visit_file(file);
    if walk.errors.is_empty() { Ok(()) } else { Err(walk.errors) }
}

struct Walk<'a> {
    errors: Vec<Diagnostic>,
    outline: &'a mut Outline,
    /// All that were declared so far, in scope or not: erring that way only refuses more.
    type_parameters: HashSet<String>,
    scope: Scope,
    macro_depth: usize,
}

impl Walk<'_> {
    /// Notes a refusal. What is inside a refused node goes unread.
    fn passes<T>(&mut self, verdict: Verdict<'_, T>) -> Option<T> {
        if self.errors.len() > SHOWN_LIMIT {
            return None;
        }
        let note = |Refused { node, title, help }| {
            self.errors.push(Diagnostic::at(node.span().byte_range(), title).help(help));
        };
        verdict.map_err(note).ok()
    }

    fn within(&mut self, scope: Scope, visit: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.scope, scope);
        visit(self);
        self.scope = outer;
    }

    fn named(&mut self, name: &Ident, visit: impl FnOnce(&mut Self)) {
        self.outline.enter(name);
        visit(self);
        self.outline.leave();
    }
}

/// Writes visitors that ask a rule about a node, and go inside if it passes.
macro_rules! guarded {
    ($($visit:ident($node:ty) by $rule:path;)*) => {$(
        fn $visit(&mut self, node: &$node) {
            if self.passes($rule(node)).is_some() {
                visit::$visit(self, node);
            }
        }
    )*};
}

/// Writes visitors that enter a node in the outline, since the MIR may name it.
macro_rules! outlined {
    ($($visit:ident($node:ty) as $($field:ident).+;)*) => {$(
        fn $visit(&mut self, node: &$node) {
            self.named(&node.$($field).+, |walk| visit::$visit(walk, node));
        }
    )*};
}

impl Visit<'_> for Walk<'_> {
    guarded! {
        visit_trait_item(syn::TraitItem) by items::check_in_trait;
        visit_use_rename(syn::UseRename) by macros::check_rename;
        visit_type_param_bound(syn::TypeParamBound) by types::check_bound;
        visit_where_predicate(syn::WherePredicate) by types::check_predicate;
        visit_lifetime_param(syn::LifetimeParam) by types::check_lifetime_parameter;
        visit_generic_argument(syn::GenericArgument) by types::check_argument;
        visit_pat(Pat) by check_pattern;
    }

    outlined! {
        visit_item_const(syn::ItemConst) as ident;
        visit_item_enum(syn::ItemEnum) as ident;
        visit_item_fn(syn::ItemFn) as sig.ident;
        visit_item_mod(syn::ItemMod) as ident;
        visit_item_struct(syn::ItemStruct) as ident;
        visit_item_trait(syn::ItemTrait) as ident;
        visit_item_type(syn::ItemType) as ident;
        visit_impl_item_const(syn::ImplItemConst) as ident;
        visit_impl_item_fn(syn::ImplItemFn) as sig.ident;
        visit_trait_item_const(syn::TraitItemConst) as ident;
        visit_trait_item_fn(syn::TraitItemFn) as sig.ident;
    }

    fn visit_item(&mut self, item: &Item) {
        if self.passes(items::check(item)).is_some() {
            self.within(Scope::default(), |walk| visit::visit_item(walk, item));
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        self.outline.enter_impl(item.impl_token.span);
        self.scope.is_projected = types::projected_by(item);
        visit::visit_item_impl(self, item);
        self.outline.leave();
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if self.passes(items::check_in_impl(item)).is_some() {
            let scope = Scope { in_impl_item: true, ..self.scope };
            self.within(scope, |walk| visit::visit_impl_item(walk, item));
        }
    }

    fn visit_generics(&mut self, generics: &Generics) {
        // A bound may name a parameter that is declared after it.
        for parameter in &generics.params {
            if let GenericParam::Type(parameter) = parameter {
                self.passes(types::check_parameter_name(&parameter.ident));
                self.type_parameters.insert(parameter.ident.unraw().to_string());
                self.scope.is_generic = true;
            }
        }
        let scope = Scope { in_impl_item: false, ..self.scope };
        self.within(scope, |walk| visit::visit_generics(walk, generics));
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        visit::visit_signature(self, signature);
        self.passes(types::check_result(&signature.output, self.scope));
    }

    fn visit_fn_arg(&mut self, parameter: &syn::FnArg) {
        if let syn::FnArg::Typed(parameter) = parameter {
            self.scope.is_generic |= !types::impl_traits(&parameter.ty).is_empty();
        }
        visit::visit_fn_arg(self, parameter);
    }

    fn visit_type(&mut self, ty: &Type) {
        if self.passes(types::check(ty, self.scope, &self.type_parameters)).is_some() {
            visit::visit_type(self, ty);
        }
    }

    fn visit_expr_path(&mut self, path: &syn::ExprPath) {
        if self.passes(types::check_value_path(path, self.scope, &self.type_parameters)).is_some() {
            visit::visit_expr_path(self, path);
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        if self.passes(check_expression(expression)).is_some() {
            visit::visit_expr(self, expression);
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.macro_depth += 1;
        for argument in self.passes(macros::arguments(call, self.macro_depth)).unwrap_or_default() {
            match &argument {
                Argument::Value(value) => self.visit_expr(value),
                Argument::Pattern(pattern) => self.visit_pat(pattern),
                Argument::Format(format) => _ = self.passes(macros::check_format(format)),
            }
        }
        self.macro_depth -= 1;
    }
}

fn check_expression(expression: &Expr) -> Verdict<'_> {
    use Expr::*;
    match expression {
        Closure(syn::ExprClosure { asyncness: Some(word), .. }) => {
            refuse(word, "an extension cannot use an `async` closure", "write an `async fn`")
        }
        Closure(closure) if closure.lifetimes.is_none() && closure.constness.is_none() => Ok(()),
        // A stray `;`.
        Verbatim(tokens) if tokens.is_empty() => Ok(()),
        RawAddr(_) => types::raw_pointer(expression),
        Array(_) | Assign(_) | Async(_) | Await(_) | Binary(_) | Block(_) | Break(_) | Call(_)
        | Cast(_) | Const(_) | Continue(_) | Field(_) | ForLoop(_) | If(_) | Index(_)
        | Infer(_) | Let(_) | Lit(_) | Loop(_) | Macro(_) | Match(_) | MethodCall(_) | Paren(_)
        | Path(_) | Range(_) | Reference(_) | Repeat(_) | Return(_) | Struct(_) | Try(_)
        | Tuple(_) | Unary(_) | While(_) => Ok(()),
        _ => unlisted(expression),
    }
}

fn check_pattern(pattern: &Pat) -> Verdict<'_> {
    use Pat::*;
    match pattern {
        Guard(_) | Ident(_) | Lit(_) | Macro(_) | Or(_) | Paren(_) | Path(_) | Range(_)
        | Reference(_) | Rest(_) | Slice(_) | Struct(_) | Tuple(_) | TupleStruct(_) | Type(_)
        | Wild(_) => Ok(()),
        _ => unlisted(pattern),
    }
}
