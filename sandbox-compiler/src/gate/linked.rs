//! Reads the LLVM IR from which the dylib was made, for what shows only once generics are filled
//! in and calls are inlined: the size of each stack frame, and which `Debug` impls are used.

use std::io::{self, BufRead};

use super::macros::ADDRESS;
use super::outline::mangled_at;
use super::{Interface, Outline};
use crate::diagnostic::Diagnostic;
use crate::glue::entry_name;
use crate::source::Source;

/// LLVM miscompiles frames from 2 GiB on. One within this only overflows the stack, at its guard.
const FRAME_LIMIT_BYTES: u64 = 256 << 20;

/// A symbol spells out generic arguments. Its start is enough to find the function by.
const SYMBOL_LIMIT_CHARS: usize = 512;

/// The library's types whose `Debug` prints a raw pointer, each with the method that makes one.
/// That impl holds the type's name as a constant, however much of it is inlined.
const SHOWING_ADDRESSES: [(&str, &str); 4] = [
    ("ChunksMut", "chunks_mut"),
    ("ChunksExactMut", "chunks_exact_mut"),
    ("RChunksMut", "rchunks_mut"),
    ("RChunksExactMut", "rchunks_exact_mut"),
];

pub(crate) const TOO_LARGE: &str = "a function's variables are too large for the stack";

/// Finds the first reason in `ir` to refuse `source`.
pub(crate) fn check(
    ir: impl BufRead,
    source: &Source,
    outline: &Outline,
    interface: &Interface,
) -> io::Result<Option<Diagnostic>> {
    let (mut symbol, mut frame_bytes) = (String::new(), 0u64);
    for line in ir.lines() {
        let line = line?;
        if line.starts_with("define ") {
            let name = line.split_once('@').map_or("", |(_, name)| name);
            (symbol, frame_bytes) = (name.chars().take(SYMBOL_LIMIT_CHARS).collect(), 0);
        } else if line.starts_with("  %")
            && let Some((_, slot)) = line.split_once(" = alloca ")
        {
            frame_bytes = frame_bytes.saturating_add(slot_bytes(slot).unwrap_or(u64::MAX));
        } else if let Some(method) = shown_address(&line) {
            let place = source.text.find(method).map(|at| at..at + method.len());
            let help =
                format!("`{{:?}}` of what `{method}` returns shows one; format its chunks instead");
            return Ok(Some(
                Diagnostic { title: ADDRESS.into(), place, ..Diagnostic::default() }.help(help),
            ));
        }
        if frame_bytes > FRAME_LIMIT_BYTES {
            return Ok(Some(too_large(&symbol, outline, interface)));
        }
    }
    Ok(None)
}

/// The method to blame, if the line defines the name of one of [`SHOWING_ADDRESSES`].
fn shown_address(line: &str) -> Option<&'static str> {
    let (text, _) = line.strip_prefix('@')?.split_once(" c\"")?.1.split_once('"')?;
    SHOWING_ADDRESSES.iter().find(|(name, _)| *name == text).map(|(_, method)| *method)
}

/// At least the size of a slot such as `[24 x i8], align 8`, if its type is of a known form.
fn slot_bytes(slot: &str) -> Option<u64> {
    /// No scalar is larger.
    const SCALAR_BYTES: u64 = 16;
    let is_scalar = |ty: &str| ty.chars().all(char::is_alphanumeric);
    let (ty, _) = slot.split_once(", align ")?;
    let Some((count, element)) = ty.trim_matches(['[', ']', '<', '>']).split_once(" x ") else {
        let fields = ty.trim_matches(['{', '}', ' ']).split(", ");
        return fields.map(|it| is_scalar(it).then_some(SCALAR_BYTES)).sum();
    };
    let element_bytes = if element == "i8" { 1 } else { SCALAR_BYTES };
    count.parse::<u64>().ok().filter(|_| is_scalar(element))?.checked_mul(element_bytes)
}

fn too_large(symbol: &str, outline: &Outline, interface: &Interface) -> Diagnostic {
    let mut callables = interface.callables.iter().enumerate();
    let item = match callables.find(|(index, _)| mangled_at(symbol, &entry_name(*index)).is_some())
    {
        Some((_, callable)) => Some((&*callable.function.name, callable.name_place.clone())),
        None => outline.locate_symbol(symbol),
    };
    let deed = format!("needs over {} MiB, with what it calls", FRAME_LIMIT_BYTES >> 20);
    Diagnostic::in_item(item, TOO_LARGE, &deed).help("keep large data in a `Vec`")
}
