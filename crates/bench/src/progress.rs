//! Shows on standard error how far a run has come.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Options;

/// A bar that clears itself when dropped. Away from a terminal it is one line, printed now.
pub fn bar(options: &Options, phase: &'static str, steps: u64) -> ProgressBar {
    if options.quiet {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix:17} [{bar:30}] {percent:>3}% {msg}");
    let bar = ProgressBar::new(steps)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_prefix(phase)
        .with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        eprintln!("{phase}");
    }
    bar
}
