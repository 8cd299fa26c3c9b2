//! Where a file's items and derives are. The compiler's output names items but gives no lines, so
//! this leads from a finding there back to the source.

use std::collections::HashSet;
use std::ops::Range;

use proc_macro2::{Ident, Span};
use syn::ext::IdentExt;

use crate::offer::Extent;

#[derive(Default)]
pub(crate) struct Outline {
    /// The kit that the file needs.
    pub extent: Extent,
    items: Vec<Entry>,
    /// The item that is being walked.
    current: Option<usize>,
    /// The names of the `impl`s that listed derives write.
    derived: HashSet<String>,
}

struct Entry {
    name: String,
    place: Range<usize>,
    parent: Option<usize>,
}

impl Outline {
    pub(super) fn enter(&mut self, name: &Ident) {
        self.push(name.unraw().to_string(), name.span());
    }

    pub(super) fn enter_impl(&mut self, keyword: Span) {
        self.push(impl_name(keyword), keyword);
    }

    pub(super) fn leave(&mut self) {
        self.current = self.current.and_then(|index| self.items[index].parent);
    }

    /// Notes a listed derive. `rustc` places its `impl` at its name, where no other can start.
    pub(super) fn trust_derive(&mut self, name: Span) {
        self.derived.insert(impl_name(name));
    }

    /// Whether a derive wrote the item at `path`.
    pub(super) fn is_derived(&self, path: &[String]) -> bool {
        path.iter().any(|segment| self.derived.contains(segment))
    }

    /// The name and place of the innermost item on `path`, which may lack its first segments.
    pub(super) fn locate(&self, path: &[String]) -> Option<(&str, Range<usize>)> {
        let best = |path: &[String]| {
            let matches = (0..self.items.len()).filter_map(|at| Some((at, self.above(at, path)?)));
            matches.min_by_key(|(_, rest)| rest.is_some()).map(|(at, _)| &self.items[at])
        };
        let entry = (1..=path.len()).rev().find_map(|len| best(&path[..len]))?;
        Some((&entry.name, entry.place.clone()))
    }

    /// The name and place of the last item that is named in a mangled symbol.
    pub(super) fn locate_symbol(&self, symbol: &str) -> Option<(&str, Range<usize>)> {
        let found = self.items.iter().filter_map(|it| Some((mangled_at(symbol, &it.name)?, it)));
        found.max_by_key(|(at, _)| *at).map(|(_, it)| (it.name.as_str(), it.place.clone()))
    }

    /// If the item's path ends in `path`, the item that holds the first of those segments.
    fn above(&self, item: usize, path: &[String]) -> Option<Option<usize>> {
        path.iter().rev().try_fold(Some(item), |at, segment| {
            Some(&self.items[at?]).filter(|entry| entry.name == *segment).map(|it| it.parent)
        })
    }

    fn push(&mut self, name: String, span: Span) {
        self.items.push(Entry { name, place: span.byte_range(), parent: self.current });
        self.current = Some(self.items.len() - 1);
    }
}

/// Where a mangled symbol has `name`. Both of Rust's schemes put its length first.
pub(super) fn mangled_at(symbol: &str, name: &str) -> Option<usize> {
    symbol.find(&format!("{}{name}", name.len()))
}

/// An `impl` goes by where it starts, as `LINE:COLUMN`.
fn impl_name(start: Span) -> String {
    format!("{}:{}", start.start().line, start.start().column + 1)
}
