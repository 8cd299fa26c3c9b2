//! The results. Each row is printed as soon as it is known, and kept for the page.

use std::mem;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard};

/// The columns of rows whose names say what Tenon is compared with.
pub const AGAINST: [&str; 2] = ["Tenon", "Against"];

/// What a row's figure is held to.
#[derive(Clone, Copy)]
pub enum Goal {
    None,
    /// Tenon over the other server, with no goal.
    Ratio(f64),
    /// Tenon over the other server, and the least that it should be.
    RatioAtLeast(f64, f64),
    /// Tenon over the other server, and the most that it should be.
    RatioAtMost(f64, f64),
    /// A ratio, what it should be, and by what share of that it may differ.
    RatioNear(f64, f64, f64),
    /// Tenon's own figure, what it should be under, and their unit.
    Under(f64, f64, &'static str),
}

impl Goal {
    /// The ratio, the goal and the verdict, of which each may be empty.
    fn judge(self) -> [String; 3] {
        let (ratio, goal, met) = match self {
            Self::None => (None, String::new(), None),
            Self::Ratio(ratio) => (Some(ratio), String::new(), None),
            Self::RatioAtLeast(ratio, least) => {
                (Some(ratio), format!("≥ {least} x"), Some(ratio >= least))
            }
            Self::RatioAtMost(ratio, most) => {
                (Some(ratio), format!("≤ {most} x"), Some(ratio <= most))
            }
            Self::RatioNear(ratio, aim, share) => {
                let goal = format!("{aim} x ±{:.0}%", share * 100.0);
                (Some(ratio), goal, Some((ratio / aim - 1.0).abs() <= share))
            }
            Self::Under(figure, limit, unit) => {
                (None, format!("< {limit} {unit}"), Some(figure < limit))
            }
        };
        let ratio = ratio.map(|ratio| format!("{ratio:.2} x")).unwrap_or_default();
        [ratio, goal, met.map_or("", |met| if met { "met" } else { "MISSED" }).to_owned()]
    }
}

pub struct Row {
    /// Those that were printed since the row before.
    pub titles: Vec<String>,
    pub columns: Vec<String>,
    pub name: String,
    pub cells: Vec<String>,
    /// The ratio, the goal and the verdict.
    pub judgement: [String; 3],
}

#[derive(Default)]
pub struct Results {
    pub rows: Vec<Row>,
    /// What each shows, and its file.
    pub plots: Vec<(String, PathBuf)>,
}

#[derive(Default)]
struct Table {
    results: Results,
    titles: Vec<String>,
    columns: Vec<String>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
    TABLE.lock().expect("no measure goes on after a panic")
}

/// Names the cells of the rows that follow. The page leaves out a column that no row fills.
pub fn print_columns(columns: &[&str]) {
    table().columns = columns.iter().map(|&name| name.to_owned()).collect();
}

/// Prints a row with a cell for each of the columns, as far as `cells` go. Spaces indent its name.
///
/// What ends a cell in square brackets is for the terminal, and not for the page.
pub fn print_row(name: &str, cells: &[String], goal: Goal) {
    let (table, judgement) = (&mut *table(), goal.judge());
    let (titles, columns) = (mem::take(&mut table.titles), table.columns.clone());
    let width = columns.len().max(cells.len());
    if table.results.rows.last().is_none_or(|last| last.columns != columns) {
        println!();
        print_line("", &columns, width, &["ratio", "goal", ""].map(String::from));
    }
    titles.iter().for_each(|title| println!("{title}"));
    print_line(name, cells, width, &judgement);
    let (name, cells) = (name.to_owned(), cells.to_vec());
    table.results.rows.push(Row { titles, columns, name, cells, judgement });
}

/// Says what the rows below it share. It is printed with the first of them.
pub fn print_title(title: &str) {
    table().titles.push(title.to_owned());
}

pub fn print_plot(subject: &str, file: PathBuf) {
    println!("{subject}: {}", file.display());
    table().results.plots.push((subject.to_owned(), file));
}

/// All that has been printed since the last call.
pub fn take_results() -> Results {
    let Table { results, titles, .. } = mem::take(&mut *table());
    titles.iter().for_each(|title| println!("{title}"));
    results
}

fn print_line(name: &str, cells: &[String], width: usize, [ratio, goal, verdict]: &[String; 3]) {
    let cell = |column| format!("{:21} ", cells.get(column).map_or("", String::as_str));
    let cells: String = (0..width).map(cell).collect();
    println!("{}", format!("{name:51} {cells}{ratio:9}{goal:11}{verdict}").trim_end());
}

/// The middle one of `items`, by `key`.
pub fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}
