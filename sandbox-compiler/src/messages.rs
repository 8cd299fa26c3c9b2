//! Reads `rustc`'s diagnostics, and moves those about the glue onto the tenant's own lines.

use serde::Deserialize;

use crate::Error;
use crate::diagnostic::{Diagnostic, refusal, report};
use crate::glue::Glue;
use crate::process::{Finished, out_of_memory};
use crate::source::Source;

/// The name of the glue's file. No tenant's file can have it.
pub(crate) const GLUE_FILE: &str = "<glue>";

/// What one run of `rustc` said.
pub(crate) struct Messages {
    pub succeeded: bool,
    all: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    message: String,
    level: String,
    spans: Vec<Span>,
    children: Vec<Message>,
    rendered: Option<String>,
}

#[derive(Deserialize)]
struct Span {
    file_name: String,
    byte_start: usize,
    byte_end: usize,
    line_start: usize,
    is_primary: bool,
    label: Option<String>,
}

impl Messages {
    pub fn parse(finished: &Finished) -> Result<Self, Error> {
        let all = finished.output.lines().filter_map(|line| serde_json::from_str(line).ok());
        let messages = Self { succeeded: finished.succeeded, all: all.collect() };
        if messages.errors().any(|it| it.message.starts_with("tried to allocate more memory")) {
            return Err(out_of_memory());
        }
        Ok(messages)
    }

    /// The warnings about the tenant's crate, as `rustc` rendered them.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.all.iter().filter(|it| it.level == "warning" && !it.spans.is_empty());
        warnings.filter_map(|it| it.rendered.clone())
    }

    /// The errors in the tenant's crate, as `rustc` rendered them.
    pub fn refusal(&self) -> Error {
        match report(self.errors().filter_map(|it| it.rendered.clone())) {
            text if text.is_empty() => unexplained(),
            text => Error::Refused(text),
        }
    }

    /// The errors of the link step, each at the place in `source` that caused it.
    pub fn glue_refusal(&self, source: &Source, glue: &Glue) -> Error {
        let mut errors: Vec<_> = self.errors().map(|it| it.relocate(source, glue)).collect();
        errors.dedup_by(|a, b| a.place == b.place);
        if errors.is_empty() { unexplained() } else { refusal(&errors, source) }
    }

    fn errors(&self) -> impl Iterator<Item = &Message> {
        self.all
            .iter()
            .filter(|it| it.level == "error" && !it.message.starts_with("aborting due to"))
    }
}

impl Message {
    fn relocate(&self, source: &Source, glue: &Glue) -> Diagnostic {
        let primary = self.spans.iter().find(|span| span.is_primary);
        let place = primary.and_then(|span| match &*span.file_name {
            GLUE_FILE => glue.place_of_line(span.line_start),
            name => (name == source.name).then_some(span.byte_start..span.byte_end),
        });
        // The SDK's advice opens with "use". The other notes are about the glue.
        let mut notes = self.children.iter().map(|child| &child.message);
        let label = primary.and_then(|span| span.label.clone());
        let title =
            if self.message.starts_with("link") { "the linker failed" } else { &self.message };
        Diagnostic {
            title: title.replace("`extension::", "`"),
            place,
            label: label.filter(|label| !label.contains("shim::")),
            help: notes.find(|note| note.starts_with("use `")).cloned(),
        }
    }
}

fn unexplained() -> Error {
    Error::Refused("error: the compiler failed on this file without saying why; simplify it".into())
}
