//! `tenon export`: prints the records of all of a tenant's tables.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::format::Line;
use super::records;
use crate::bulk;
use crate::output::{self, progress};
use crate::target::Target;

const BUFFER_BYTES: usize = 256 << 10;

pub fn export(target: &Target) -> Result<()> {
    let url = target.tenant_url()?;
    let client = target.connect_with(&url, bulk::options())?;
    let mut entries = client.scan_all().peekable();
    // Whoever may not scan gets no first line.
    entries.next_if(Result::is_err).transpose()?;
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        false => progress::records("exporting", client.tenant_info(&url.name)?.records),
    };

    let (mut out, mut count) = (BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()), 0);
    written(Line::Start.write(&mut out))?;
    for entry in entries {
        let entry = entry.with_context(|| format!("the export stops after {}", records(count)))?;
        written(Line::Record(entry).write(&mut out))?;
        count += 1;
        bar.inc(1);
    }
    written(Line::End { records: count }.write(&mut out).and_then(|()| out.flush()))?;
    drop(bar);
    output::note(format_args!("exported {}", records(count)));
    Ok(())
}

/// A closed pipe stays a bare error, which means that the reader has seen enough.
fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Err(cause.into()),
        other => other.context("cannot write the export, so it is cut short"),
    }
}
