//! The regions of a Markdown page, which results replace. All around them is left as it is.
//!
//! ```text
//! <!-- measures: plain uniform -->
//! (their tables and plots, and the machine)
//! <!-- end -->
//! ```

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::markdown;
use crate::table::Results;

const BEGIN: &str = "<!-- measures:";
const END: &str = "<!-- end -->";

struct Region<'a> {
    measures: Vec<&'a str>,
    /// The bytes between its two marks.
    inside: Range<usize>,
}

/// The measures of each region that has any of `chosen`, in the page's order.
pub fn groups_of(page: &Path, chosen: &[&str]) -> Result<Vec<Vec<String>>> {
    let text = read(page)?;
    let regions = regions(&text)?;
    for name in chosen {
        let count = regions.iter().flat_map(|it| &it.measures).filter(|it| *it == name).count();
        ensure!(
            count == 1,
            "{} has {count} regions for the measure \"{name}\"; give it one, with the lines \
             \"{BEGIN} {name} -->\" and \"{END}\"",
            page.display()
        );
    }
    let groups = regions.into_iter().map(|region| region.measures);
    let groups = groups.filter(|group| group.iter().any(|name| chosen.contains(name)));
    Ok(groups.map(|group| group.into_iter().map(String::from).collect()).collect())
}

/// Replaces the region of `measures`, and puts the plots beside the page.
///
/// It reads the page anew, since the prose may have been edited during a long run.
pub fn write(page: &Path, measures: &[&str], results: &Results, machine: &str) -> Result<()> {
    let mut text = read(page)?;
    let region = regions(&text)?.into_iter().find(|region| region.measures == measures);
    let Region { inside, .. } =
        region.with_context(|| format!("the region of {measures:?} has left the page"))?;

    let mut blocks = Vec::from_iter(markdown::tables(&results.rows));
    for (subject, file) in &results.plots {
        let name = file.file_name().expect("a plot is a file");
        fs::copy(file, page.with_file_name(name))?;
        blocks.push(format!("![{subject}]({})", name.display()));
    }
    blocks.push(format!("<sub>{machine}</sub>"));
    text.replace_range(inside, &format!("\n{}\n\n", blocks.join("\n\n")));

    // By a rename, so that neither Ctrl-C nor a full disk costs the prose.
    let new = page.with_extension("new");
    fs::write(&new, text)
        .and_then(|()| fs::rename(&new, page))
        .with_context(|| format!("cannot write {}", page.display()))
}

fn read(page: &Path) -> Result<String> {
    fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))
}

fn regions(text: &str) -> Result<Vec<Region<'_>>> {
    let (mut regions, mut open, mut offset) = (Vec::new(), None, 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let (start, mark) = (offset, line.trim());
        offset += line.len();
        let names = mark.strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix("-->"));
        open = match (open, names) {
            (None, None) if mark == END => bail!("line {number} ends no region; remove it"),
            (None, names) => names.map(|names| (names, offset)),
            (Some((names, from)), None) if mark == END => {
                let measures = names.split_whitespace().collect();
                regions.push(Region { measures, inside: from..start });
                None
            }
            (Some(_), None) => open,
            (Some(_), Some(_)) => break,
        };
    }
    match open {
        Some((names, _)) => bail!("the region of \"{}\" has no end; add \"{END}\"", names.trim()),
        None => Ok(regions),
    }
}
