//! What the MIR of the tenant's own code may hold.
//!
//! `rustc` and the listed macros put raw pointers and `dyn` there too, but only in a few shapes: a
//! `Box` is reached through a pointer that no function ever sees, and a `&dyn Debug` goes straight
//! into one of `Formatter`'s builders. Every other shape is the tenant's doing.

use std::collections::HashMap;
use std::ops::Range;

use super::text::Body;
use crate::diagnostic::Diagnostic;
use crate::gate::macros::{ADDRESS, INSTEAD_OF_ADDRESS};
use crate::gate::types::{DYN, FUNCTION_POINTER, RAW_POINTER};
use crate::gate::types::{INSTEAD_OF_DYN, INSTEAD_OF_FUNCTION_POINTER, INSTEAD_OF_RAW_POINTER};

/// The casts that may appear. No tenant can write the last three: they come of using a `Box`.
const CASTS: [&str; 8] = [
    "IntToInt",
    "IntToFloat",
    "FloatToInt",
    "FloatToFloat",
    "PointerCoercion(Unsize,",
    "Subtype",
    "PtrToPtr",
    "Transmute",
];

/// How the type of a raw pointer, or of a wrapper around one, starts.
const POINTERS: [&str; 3] = ["*const ", "*mut ", "core::ptr::"];

/// The functions that a listed macro calls for a raw pointer.
const TRUSTED_WITH_POINTERS: [&str; 1] = ["alloc::alloc::exchange_malloc("];

/// The types whose methods may be handed a `&dyn Debug`.
const DEBUG_BUILDERS: [&str; 5] =
    ["DebugList", "DebugMap", "DebugSet", "DebugStruct", "DebugTuple"];

/// The library's functions that may not be named, called or not.
const FUNCTIONS: [(&str, Finding); 2] =
    [(">::new_pointer::<", Finding::Address), (">::leak::<'", Finding::Leak)];

/// Why a body is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    FunctionPointer,
    RawPointer,
    Dyn,
    Address,
    Pin,
    Leak,
    Unreadable,
}

impl Finding {
    pub fn title(self) -> &'static str {
        self.words().0
    }

    pub(super) fn diagnostic(self, item: Option<(&str, Range<usize>)>) -> Diagnostic {
        let (title, deed, help) = self.words();
        Diagnostic::in_item(item, title, deed).help(help)
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::FunctionPointer => (
                FUNCTION_POINTER,
                "makes one, by giving different functions or closures one type",
                INSTEAD_OF_FUNCTION_POINTER,
            ),
            Self::RawPointer => (
                RAW_POINTER,
                "gets one, from a method such as `as_ptr` or `into_raw`",
                INSTEAD_OF_RAW_POINTER,
            ),
            Self::Dyn => (DYN, "makes or receives a trait object", INSTEAD_OF_DYN),
            Self::Address => (ADDRESS, "formats one", INSTEAD_OF_ADDRESS),
            Self::Pin => (
                "an extension cannot use the methods of `Pin`",
                "calls one",
                "only await what is pinned: `Box::pin(f(db)).await`",
            ),
            Self::Leak => (
                "an extension cannot use `leak`",
                "calls it",
                "keep the value in a variable and borrow it, or share it with `Rc`",
            ),
            Self::Unreadable => (
                "the gate cannot read what `rustc` made of this file",
                "has code of an unknown form",
                "report this as a bug in Tenon, with the version of `rustc`",
            ),
        }
    }
}

/// The locals whose uses are watched.
#[derive(Clone, Copy, PartialEq)]
enum Local {
    Pointer,
    DynDebug,
}

pub(super) fn check(body: &Body) -> Result<(), Finding> {
    // A coercion explains a refusal better than the types that follow from it.
    body.lines.iter().filter_map(|line| cast_kind(line)).try_for_each(check_cast)?;
    check_types(&body.signature)?;
    let mut watched = HashMap::new();
    for line in &body.lines {
        if let Some((_, finding)) = FUNCTIONS.iter().find(|(name, _)| line.contains(name)) {
            return Err(*finding);
        }
        match line.strip_prefix("let ") {
            Some(declaration) => watched.extend(check_declaration(declaration)?),
            None => check_statement(line, &watched)?,
        }
    }
    Ok(())
}

/// The `IntToInt);` of `_1 = copy _2 as u8 (IntToInt);`.
fn cast_kind(line: &str) -> Option<&str> {
    let (before, kind) = line.rsplit_once(" (")?;
    // A tuple's type can end a line too, as in `(_1.0: (K, V));`, but inside other brackets.
    let is_outermost = kind.matches(')').count() == kind.matches('(').count() + 1;
    let is_kind = kind.starts_with(char::is_uppercase) && kind.ends_with(");") && is_outermost;
    (is_kind && before.contains(" as ") && !before.starts_with("let ")).then_some(kind)
}

fn check_cast(kind: &str) -> Result<(), Finding> {
    match kind {
        _ if CASTS.iter().any(|allowed| kind.starts_with(allowed)) => Ok(()),
        _ if kind.contains("FnPointer") || kind.contains("FnPtr") => Err(Finding::FunctionPointer),
        _ if kind.starts_with("Pointer") => Err(Finding::RawPointer),
        _ => Err(Finding::Unreadable),
    }
}

fn check_declaration(declaration: &str) -> Result<Option<(&str, Local)>, Finding> {
    let declaration = declaration.trim_start_matches("mut ");
    let (local, ty) = declaration.split_once(": ").ok_or(Finding::Unreadable)?;
    if is_dyn_debug(ty.trim_end_matches(';')) {
        Ok(Some((local, Local::DynDebug)))
    } else if POINTERS.iter().any(|pointer| ty.starts_with(pointer)) && !has_dyn(ty) {
        Ok(Some((local, Local::Pointer)))
    } else {
        check_types(ty).map(|()| None)
    }
}

fn check_statement(line: &str, watched: &HashMap<&str, Local>) -> Result<(), Finding> {
    let uses = |kind| locals(line).any(|local| watched.get(local) == Some(&kind));
    let Some(call) = call(line) else {
        let target = line.split_once(" = ").and_then(|(local, _)| watched.get(local));
        let is_inert = line.starts_with("Storage") || target == Some(&Local::DynDebug);
        let is_refused = !is_inert && (has_dyn(line) || uses(Local::DynDebug));
        return if is_refused { Err(Finding::Dyn) } else { Ok(()) };
    };
    check_types(line)?;
    let owner = call.split_once("::<").map_or("", |(path, _)| last_segment(path));
    if uses(Local::Pointer) && !TRUSTED_WITH_POINTERS.iter().any(|it| call.starts_with(it)) {
        Err(Finding::RawPointer)
    } else if uses(Local::DynDebug) && !DEBUG_BUILDERS.contains(&owner) {
        Err(Finding::Dyn)
    } else if calls_pin(line) {
        Err(Finding::Pin)
    } else {
        Ok(())
    }
}

/// Whether a call is to a method of `Pin`, other than the unsafe one that `.await` calls.
fn calls_pin(line: &str) -> bool {
    let method = line.rsplit(">::").next().unwrap_or(line);
    // A brace would mean that the name is part of a type, as in `{async fn body of A<T>::f()}`.
    let is_await = method.starts_with("new_unchecked(") && !method.contains('}');
    (line.contains(" = Pin::<") || line.contains("pin::Pin::<")) && !is_await
}

fn check_types(text: &str) -> Result<(), Finding> {
    match text {
        _ if has_dyn(text) => Err(Finding::Dyn),
        _ if POINTERS.iter().any(|pointer| text.contains(pointer)) => Err(Finding::RawPointer),
        _ => Ok(()),
    }
}

/// The `f(move _2) -> ...` of `_1 = f(move _2) -> [return: bb1, ...];`, if the line is a call.
fn call(line: &str) -> Option<&str> {
    let (_, targets) = line.rsplit_once(") -> ")?;
    let is_jump = ["[return", "unwind", "bb"].iter().any(|it| targets.starts_with(it));
    let is_builtin = ["assert(", "drop("].iter().any(|it| line.starts_with(it));
    (is_jump && !is_builtin).then(|| line.split_once(" = ").map_or(line, |(_, call)| call))
}

/// The locals that a line uses as values. `*_1` uses only what `_1` points to.
fn locals(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && !"_*".contains(c)).filter(|it| it.starts_with('_'))
}

fn has_dyn(text: &str) -> bool {
    let continues_name = |c: char| c.is_alphanumeric() || "_#".contains(c);
    text.match_indices("dyn ").any(|(at, _)| !text[..at].ends_with(continues_name))
}

fn is_dyn_debug(ty: &str) -> bool {
    let path = ty.strip_prefix("&dyn ").filter(|it| !it.contains([' ', '<']));
    path.is_some_and(|path| last_segment(path) == "Debug")
}

fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}
