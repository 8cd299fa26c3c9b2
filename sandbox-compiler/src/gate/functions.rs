//! Finds the functions that a client can call, and refuses those that the glue could not.

use std::ops::Range;

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Expr, File, FnArg, GenericParam, Item, ItemFn, Lit, Pat, PatType, ReturnType,
};
use syn::{Type, TypeReference, Visibility};

use super::types::impl_traits;
use super::{Interface, attributes};
use crate::diagnostic::Diagnostic;
use crate::{FUNCTION_NAME_BYTES, Function};

const SERDE_ONLY: [&str; 6] = ["BTreeMap", "BTreeSet", "Box", "Duration", "VecDeque", "char"];

/// A function that a client can call, with the places in the source that an error may point at.
pub(crate) struct Callable {
    pub function: Function,
    pub name_place: Range<usize>,
    pub db_place: Range<usize>,
    pub result_place: Range<usize>,
    /// Those after `db`: each one's name, and the place of its type.
    pub parameters: Vec<(String, Range<usize>)>,
    /// Whether it takes or returns a standard type that only serde can carry.
    pub needs_serde: bool,
}

/// Reads the top level of a file.
pub(super) fn find(file: &File) -> Result<Interface, Vec<Diagnostic>> {
    let mut interface = Interface { callables: Vec::new(), warnings: Vec::new() };
    let mut errors = Vec::new();
    let items =
        if is_compiled(&file.attrs).map_err(|it| vec![it])? { &file.items[..] } else { &[] };
    for item in items {
        let Item::Fn(function) = item else { continue };
        if let Err(error) = consider(function, &mut interface) {
            errors.push(error);
        }
    }
    if errors.is_empty() && interface.callables.is_empty() {
        let title = "this file has no function that a client can call".into();
        errors.push(Diagnostic { title, ..Diagnostic::default() }.help(
            "add a `pub async fn` at the top level whose first parameter is `&Db`:\n\
             pub async fn get(db: &Db, key: &[u8]) -> Option<ReadBuf> { ... }",
        ));
        errors.append(&mut interface.warnings);
    }
    if errors.is_empty() { Ok(interface) } else { Err(errors) }
}

/// Adds `function` to the interface, or a warning if it looks meant to be there and is not.
fn consider(function: &ItemFn, interface: &mut Interface) -> Result<(), Diagnostic> {
    let signature = &function.sig;
    let typed = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(parameter) => Some(parameter),
        FnArg::Receiver(_) => None,
    });
    let parameters: Vec<_> = typed.collect();
    let db = parameters.iter().position(|it| is_named(referent(&it.ty), "Db"));
    let (Visibility::Public(_), Some(db)) = (&function.vis, db) else { return Ok(()) };
    if !is_compiled(&function.attrs)? {
        return Ok(());
    }
    let is_shared =
        matches!(&*parameters[db].ty, Type::Reference(TypeReference { mutability: None, .. }));
    let (reason, help) = match (&signature.asyncness, db, is_shared) {
        (None, ..) => ("it is not `async`", "write `pub async fn`, or drop `pub` from a helper"),
        (_, 1.., _) => ("`&Db` is not its first parameter", "move it, or drop `pub` from a helper"),
        (.., false) => ("it does not take `&Db`", "write `db: &Db`, which can write records too"),
        _ => {
            interface.callables.push(callable(function, &parameters)?);
            return Ok(());
        }
    };
    let title = format!("a client cannot call `{}`: {reason}", signature.ident.unraw());
    interface.warnings.push(Diagnostic::at(place(&signature.ident), title).help(help));
    Ok(())
}

fn callable(function: &ItemFn, parameters: &[&PatType]) -> Result<Callable, Diagnostic> {
    check_callable(function, parameters)?;
    let signature = &function.sig;
    let rest = parameters[1..].iter().zip(1..).map(|(parameter, position)| match &*parameter.pat {
        Pat::Ident(binding) => (binding.ident.unraw().to_string(), &parameter.ty),
        _ => (format!("arg{position}"), &parameter.ty),
    });
    let shown: Vec<_> =
        rest.clone().map(|(name, ty)| format!("{name}: {}", one_line(ty))).collect();
    let (result, result_place) = match &signature.output {
        ReturnType::Type(_, ty) => (format!(" -> {}", one_line(ty)), place(ty)),
        ReturnType::Default => (String::new(), place(&signature.ident)),
    };
    let needs_serde = rest.clone().any(|(_, ty)| is_compound(ty))
        || result.contains(';')
        || result.split(|it: char| !it.is_alphanumeric()).any(|word| SERDE_ONLY.contains(&word));
    Ok(Callable {
        needs_serde,
        function: Function {
            name: signature.ident.unraw().to_string(),
            signature: format!("({}){result}", shown.join(", ")),
            doc: function.attrs.iter().find_map(doc_line).unwrap_or_default(),
        },
        name_place: place(&signature.ident),
        db_place: place(&parameters[0].ty),
        result_place,
        parameters: rest.map(|(name, ty)| (name, place(ty))).collect(),
    })
}

fn check_callable(function: &ItemFn, parameters: &[&PatType]) -> Result<(), Diagnostic> {
    let name = &function.sig.ident;
    if name.unraw().to_string().len() > FUNCTION_NAME_BYTES {
        let title = format!("a client cannot call a name of over {FUNCTION_NAME_BYTES} bytes");
        return Err(
            Diagnostic::at(place(name), title).help("shorten it, or drop `pub` from a helper")
        );
    }
    let generics = &function.sig.generics.params;
    let named = generics.iter().find(|it| !matches!(it, GenericParam::Lifetime(_)));
    let unnamed = parameters.iter().find_map(|it| impl_traits(&it.ty).first().map(place));
    if let Some(generic) = named.map(place).or(unnamed) {
        return Err(Diagnostic::at(generic, "a function that a client can call cannot be generic")
            .help("name a type, or drop `pub` from a helper"));
    }
    for (index, parameter) in parameters.iter().enumerate() {
        if is_named(&parameter.ty, "Args") && index + 1 < parameters.len() {
            return Err(Diagnostic::at(place(&parameter.ty), "`Args` must be the last parameter")
                .help("it takes all the arguments that are left"));
        }
        if !is_compiled(&parameter.attrs)? {
            return Err(Diagnostic::at(place(parameter), "a parameter cannot be conditional")
                .help("put the `cfg` on the whole function"));
        }
    }
    Ok(())
}

fn is_compiled(attributes: &[Attribute]) -> Result<bool, Diagnostic> {
    for attribute in attributes {
        let kept = attributes::keeps_item(&Vec::from_iter(attribute.meta.to_token_stream()));
        let unknown = || {
            Diagnostic::at(place(attribute), "what a client can call cannot depend on the machine")
                .help("remove the condition, or move it into the function's body")
        };
        if !kept.ok_or_else(unknown)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether it is a standard type that is no plain parameter.
fn is_compound(ty: &Type) -> bool {
    matches!(ty, Type::Array(_) | Type::Tuple(_))
        || SERDE_ONLY.iter().chain(&["Option"]).any(|name| is_named(ty, name))
        || (is_named(ty, "Vec") && !one_line(ty).ends_with("Vec<u8>"))
}

fn referent(ty: &Type) -> &Type {
    if let Type::Reference(reference) = ty { &reference.elem } else { ty }
}

fn is_named(ty: &Type, name: &str) -> bool {
    let Type::Path(ty) = ty else { return false };
    ty.path.segments.last().is_some_and(|last| last.ident.unraw() == name)
}

/// The first line of a `doc` attribute that is not blank.
fn doc_line(attribute: &Attribute) -> Option<String> {
    let doc = attribute.meta.require_name_value().ok().filter(|it| it.path.is_ident("doc"))?;
    let Expr::Lit(literal) = &doc.value else { return None };
    let Lit::Str(text) = &literal.lit else { return None };
    let text = text.value();
    let mut lines = text.lines().map(|line| line.trim().trim_start_matches("* "));
    lines.find(|line| !line.is_empty()).map(|line| line.replace(char::is_control, " "))
}

/// A type as its author spelled it, without the line breaks.
fn one_line(ty: &Type) -> String {
    let text = ty.span().source_text().unwrap_or_default().replace(char::is_control, " ");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.replace("< ", "<").replace("( ", "(").replace(", >", ">").replace(", )", ")")
}

fn place(node: &impl Spanned) -> Range<usize> {
    node.span().byte_range()
}
