//! Renders our own findings as `rustc` renders its, and bounds how much a tenant is sent.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::Error;
use crate::source::Source;

/// The most diagnostics that one report shows.
pub(crate) const SHOWN_LIMIT: usize = 20;

/// The most of one diagnostic that a report shows.
const DIAGNOSTIC_LIMIT_BYTES: usize = 3 << 10;

/// One finding about a source.
#[derive(Default)]
pub(crate) struct Diagnostic {
    pub title: String,
    /// The bytes to underline, or none if the finding is about the whole file.
    pub place: Option<Range<usize>>,
    pub label: Option<String>,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn at(place: Range<usize>, title: impl Into<String>) -> Self {
        Self { title: title.into(), place: Some(place), ..Self::default() }
    }

    /// A finding that is known only by the item whose code does `deed`, if even by that.
    pub fn in_item(item: Option<(&str, Range<usize>)>, title: &str, deed: &str) -> Self {
        let (label, place) = item.map(|(name, place)| (format!("`{name}` {deed}"), place)).unzip();
        Self { title: title.into(), place, label, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn render(&self, level: Level<'_>, source: &Source) -> String {
        let group = Group::with_title(level.primary_title(&self.title));
        let group = match self.place.clone().filter(|at| source.text.get(at.clone()).is_some()) {
            Some(place) => {
                let mark = AnnotationKind::Primary.span(place).label(self.label.as_deref());
                group.element(Snippet::source(&source.text).path(&source.name).annotation(mark))
            }
            None => group.element(Origin::path(&source.name)),
        };
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        Renderer::plain().render(&[group.elements(help)])
    }
}

/// Refuses `source` for these reasons.
pub(crate) fn refusal(errors: &[Diagnostic], source: &Source) -> Error {
    Error::Refused(report(errors.iter().map(|error| error.render(Level::ERROR, source))))
}

/// Joins rendered diagnostics into a text of bounded size. It draws only those that it shows.
pub(crate) fn report(mut rendered: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<_> = rendered.by_ref().take(SHOWN_LIMIT).map(|text| clip(&text)).collect();
    if rendered.next().is_some() {
        shown.push(format!("note: only the first {SHOWN_LIMIT} are shown"));
    }
    shown.join("\n\n")
}

/// Cuts a diagnostic to its limit, and disarms what would steer a terminal.
pub(crate) fn clip(text: &str) -> String {
    let text = text.trim_end();
    let kept = text.char_indices().take_while(|(offset, _)| *offset < DIAGNOSTIC_LIMIT_BYTES);
    let inert = |(_, c): (_, char)| if c.is_control() && c != '\n' { ' ' } else { c };
    let mut clipped: String = kept.map(inert).collect();
    if text.len() > DIAGNOSTIC_LIMIT_BYTES {
        clipped.push_str("...");
    }
    clipped
}
