//! The table of results. Each row is printed as soon as it is known.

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

/// Names the cells of the rows that follow.
pub fn print_columns(columns: &[&str]) {
    let columns = Vec::from_iter(columns.iter().map(|&name| name.to_owned()));
    print_line("measure", &columns, "ratio", "goal", "");
}

/// Prints a row with a cell for each of the columns, as far as `cells` go.
pub fn print_row(name: &str, cells: &[String], goal: Goal) {
    let (ratio, goal, met) = match goal {
        Goal::None => (None, String::new(), None),
        Goal::Ratio(ratio) => (Some(ratio), String::new(), None),
        Goal::RatioAtLeast(ratio, least) => {
            (Some(ratio), format!(">= {least} x"), Some(ratio >= least))
        }
        Goal::RatioAtMost(ratio, most) => {
            (Some(ratio), format!("<= {most} x"), Some(ratio <= most))
        }
        Goal::RatioNear(ratio, aim, share) => {
            let goal = format!("{aim} x ±{:.0}%", share * 100.0);
            (Some(ratio), goal, Some((ratio / aim - 1.0).abs() <= share))
        }
        Goal::Under(figure, limit, unit) => {
            (None, format!("< {limit} {unit}"), Some(figure < limit))
        }
    };
    let ratio = ratio.map(|ratio| format!("{ratio:.2} x")).unwrap_or_default();
    print_line(
        name,
        cells,
        &ratio,
        &goal,
        met.map_or("", |met| if met { "met" } else { "MISSED" }),
    );
}

/// Prints a line that says what the rows below it share.
pub fn print_title(title: &str) {
    println!("{title}");
}

fn print_line(name: &str, cells: &[String], ratio: &str, goal: &str, verdict: &str) {
    let cells: String = cells.iter().map(|cell| format!("{cell:20}")).collect();
    let line = format!("{name:38}{cells:80}{ratio:9}{goal:11}{verdict}");
    println!("{}", line.trim_end());
}

/// The middle one of `items`, by `key`.
pub fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}
