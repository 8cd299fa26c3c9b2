//! How the benchmark writes its results into a page.

#[path = "../benches/compare/markdown.rs"]
mod markdown;
#[path = "../benches/compare/page.rs"]
mod page;
#[expect(dead_code, reason = "the benchmark uses the rest")]
#[path = "../benches/compare/table.rs"]
mod table;

use std::fs;
use std::path::Path;

use table::{Goal, print_columns, print_plot, print_row, print_title, take_results};

const BEFORE: &str = "Prose.\n\n<!-- measures: one two -->\n";
const AFTER: &str = "<!-- end -->\n\nMore.\n\n<!-- measures: three -->\nKept.\n<!-- end -->\n";

const WRITTEN: &str = "
| Measure | Tenon | Valkey | Ratio | Goal | Verdict |
| --- | --- | --- | --- | --- | --- |
| **Reads** | | | | | |
| &emsp;hot | 6 | 2 | 3.00 x | ≥ 2 x | met |
| **Writes** | | | | | |
| &emsp;a\\|b | 5 s | | | < 1 s | MISSED |

All of them:

| Measure | Alone |
| --- | --- |
| one (of two) | 7 (8) |

![A plot](plot.svg)

<sub>A machine.</sub>

";

#[test]
fn results_replace_their_region_and_nothing_else() {
    let (docs, target) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (page, plot) = (docs.path().join("page.md"), target.path().join("plot.svg"));
    fs::write(&page, format!("{BEFORE}Old figures.\n{AFTER}")).unwrap();
    fs::write(&plot, "<svg/>").unwrap();

    print_columns(&["Tenon", "Valkey", "Unused"]);
    print_title("Reads.");
    print_row("  hot", &["6 [99/40]".into(), "2".into()], Goal::RatioAtLeast(3.0, 2.0));
    print_title("Writes");
    print_row("  a|b", &["5 s".into()], Goal::Under(5.0, 1.0, "s"));
    print_title("All of them");
    print_columns(&["Alone"]);
    print_row("  one (of two)", &["7 (8)".into()], Goal::None);
    print_plot("A plot", plot);

    let results = take_results();
    for _ in 0..2 {
        page::write(&page, &["one", "two"], &results, "A machine.").unwrap();
        assert_eq!(fs::read_to_string(&page).unwrap(), [BEFORE, WRITTEN, AFTER].concat());
    }
    assert_eq!(fs::read_to_string(docs.path().join("plot.svg")).unwrap(), "<svg/>");
}

#[test]
fn a_measure_brings_the_others_of_its_region() {
    assert_eq!(groups(&[BEFORE, AFTER].concat(), "two").unwrap(), [["one", "two"]]);
    let real = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/performance.md");
    assert_eq!(page::groups_of(&real, &["dpdk"]).unwrap(), [["dpdk"]]);
}

#[test]
fn a_page_with_wrong_marks_is_refused() {
    for (parts, measure, cause) in [
        (&[BEFORE, AFTER][..], "four", "0 regions for the measure \"four\""),
        (&[BEFORE, AFTER, BEFORE, AFTER], "one", "2 regions for the measure \"one\""),
        (&[BEFORE], "one", "\"one two\" has no end"),
        (&[BEFORE, BEFORE, AFTER], "one", "\"one two\" has no end"),
        (&[AFTER], "three", "line 1 ends no region"),
    ] {
        let error = groups(&parts.concat(), measure).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn groups(text: &str, measure: &str) -> anyhow::Result<Vec<Vec<String>>> {
    let page = tempfile::NamedTempFile::new()?;
    fs::write(&page, text)?;
    page::groups_of(page.path(), &[measure])
}
