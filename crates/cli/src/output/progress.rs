//! Shows on standard error how far a long command has come.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::escape;
use crate::output;

/// A bar that counts bytes.
pub fn bytes(phase: &str, total: u64) -> ProgressBar {
    bar(phase, total, "{bytes}/{total_bytes}, {bytes_per_sec}")
}

/// A bar that counts records.
pub fn records(phase: &str, total: u64) -> ProgressBar {
    bar(phase, total, "{human_pos}/{human_len} records")
}

/// A count of records whose total is not known.
pub fn counter(phase: &str) -> ProgressBar {
    styled(phase, 0, "{human_pos} records, {elapsed}")
}

/// A bar that counts extensions' sources.
pub fn sources(phase: &str, total: u64) -> ProgressBar {
    bar(phase, total, "{human_pos}/{human_len} sources")
}

/// A bar that counts bytes, as the callback that the store reports to.
pub fn follower(phase: &str) -> impl FnMut(u64, u64) + use<> {
    let bar = bytes(phase, 0);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

fn bar(phase: &str, total: u64, counts: &str) -> ProgressBar {
    styled(phase, total, &format!("[{{bar:30}}] {counts}, {{eta}}"))
}

/// It clears itself when dropped. Away from a terminal it is one line, printed now.
fn styled(phase: &str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{prefix}} {template}"));
    let bar = ProgressBar::new(total)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_prefix(escape::line(phase))
        .with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        output::note(bar.prefix());
    }
    bar
}
