//! Rows as Markdown: a table for each run of them that has the same columns.

use crate::table::Row;

/// The heads of a row's judgement.
const JUDGEMENT: [&str; 3] = ["Ratio", "Goal", "Verdict"];

pub fn tables(rows: &[Row]) -> impl Iterator<Item = String> {
    rows.chunk_by(|a, b| a.columns == b.columns).map(table)
}

fn table(rows: &[Row]) -> String {
    // Titles of the whole table stand above it, and any others in rows of their own.
    let has_caption = rows[1..].iter().all(|row| row.titles.is_empty())
        && (indent(&rows[0]) == 0 || rows.iter().all(|row| indent(row) > 0));
    let margin = if has_caption { rows.iter().map(indent).min().unwrap_or(0) } else { 0 };
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let line = |name: String, cells: &[String], judgement: &[String; 3]| {
        let cells = (0..width).map(|at| cells.get(at).map_or("", |it| without_brackets(it)).into());
        Vec::from_iter([name].into_iter().chain(cells).chain(judgement.clone()))
    };

    let heads = line("Measure".into(), &rows[0].columns, &JUDGEMENT.map(String::from));
    let mut body = Vec::new();
    for row in rows {
        for title in row.titles.iter().filter(|_| !has_caption) {
            body.push(line(format!("**{}**", bare(title)), &[], &Default::default()));
        }
        let name = "&emsp;".repeat(indent(row) - margin) + row.name.trim_start();
        body.push(line(name, &row.cells, &row.judgement));
    }

    let filled =
        Vec::from_iter((0..heads.len()).filter(|&at| body.iter().any(|it| !it[at].is_empty())));
    let text = |line: &Vec<String>| {
        let cell = |&at: &usize| match line[at].as_str() {
            "" => " |".to_owned(),
            cell => format!(" {} |", cell.replace('|', "\\|")),
        };
        format!("|{}", String::from_iter(filled.iter().map(cell)))
    };
    let rule = vec!["---".to_owned(); heads.len()];
    let caption =
        rows[0].titles.iter().filter(|_| has_caption).map(|it| format!("{}:\n", bare(it)));
    Vec::from_iter(caption.chain([&heads, &rule].into_iter().chain(&body).map(text))).join("\n")
}

/// Two spaces are one level.
fn indent(row: &Row) -> usize {
    (row.name.len() - row.name.trim_start().len()) / 2
}

fn bare(title: &str) -> &str {
    title.trim().trim_end_matches(['.', ':'])
}

fn without_brackets(cell: &str) -> &str {
    cell.strip_suffix(']').and_then(|it| it.rsplit_once(" [")).map_or(cell, |(figure, _)| figure)
}
