//! Draws the latest reading, with graphs of those before it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{
    Axis, Block, Chart, Dataset, GraphType, LineGauge, Paragraph, Row, Sparkline, Table, Wrap,
};

use super::panels;
use super::reading::Reading;
use crate::output::{escape, times};

/// The smallest terminal that all panels fit.
const LEAST_SIZE: (u16, u16) = (80, 24);

/// How many readings are kept for the graphs, each of which shows one for each column.
const HISTORY: usize = 512;

const P50: Color = Color::Cyan;
const P99: Color = Color::Yellow;

/// What the graphs keep of a reading: the requests a second, p50 and p99.
type Point = [Option<f64>; 3];

pub struct Screen {
    address: String,
    interval: Duration,
    latest: Reading,
    /// Newest first.
    history: VecDeque<Point>,
    /// Why `latest` is old, if it is.
    trouble: Option<String>,
}

impl Screen {
    pub fn new(address: String, interval: Duration, latest: Reading) -> Self {
        Self { address, interval, history: [point(&latest)].into(), latest, trouble: None }
    }

    pub fn add(&mut self, reading: Result<Reading>) {
        self.history.truncate(HISTORY - 1);
        self.history.push_front(reading.as_ref().map(point).unwrap_or_default());
        let shown = reading.map(|reading| self.latest = reading);
        self.trouble = shown.err().map(|error| escape::line(&format!("{error:#}")));
    }

    pub fn draw(&self, frame: &mut Frame) {
        let (area, reading, (columns, rows)) = (frame.area(), &self.latest, LEAST_SIZE);
        if area.width < columns || area.height < rows {
            let text = format!("tenon top needs {columns} columns and {rows} rows; q quits");
            return frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
        }
        let [head, graphs, gauges, tables] =
            Layout::vertical([Length(1), Fill(1), Length(7), Fill(1)]).areas(area);
        let halves = |area| Layout::horizontal([Fill(1); 2]).areas::<2>(area);
        self.draw_head(frame, head);

        let [left, right] = halves(graphs);
        let title = Line::from(panels::throughput(reading));
        self.draw_graph(frame, (left, title), &[(0, Color::Green)], panels::count);
        let [p50, p99] = panels::percentiles(reading);
        let title = Line::from(vec!["Latency ".into(), p50.fg(P50), " ".into(), p99.fg(P99)]);
        self.draw_graph(frame, (right, title), &[(1, P50), (2, P99)], |us| times::span(us as u64));

        let [left, right] = halves(gauges);
        draw_workers(frame, left, &reading.workers_busy);
        draw_tiers(frame, right, reading);

        let [left, right] = halves(tables);
        let tenants = table(left, panels::TENANT_TITLES, [6, 4, 11], panels::tenants(reading));
        frame.render_widget(tenants.block(panel("Busiest tenants")), left);
        let functions =
            table(right, panels::FUNCTION_TITLES, [6, 6, 4], panels::functions(reading));
        frame.render_widget(functions.block(panel("Busiest functions")), right);
    }

    fn draw_head(&self, frame: &mut Frame, area: Rect) {
        let [left, right] = Layout::horizontal([Fill(1), Length(8)]).areas(area);
        let state = match &self.trouble {
            Some(trouble) => format!("trying again: {trouble}").red().bold(),
            None => panels::summary(&self.latest).into(),
        };
        frame.render_widget(
            Line::from(vec![self.address.as_str().bold(), "  ".into(), state]),
            left,
        );
        frame.render_widget(Line::from("q quits").dim().right_aligned(), right);
    }

    /// `lines` has the place in a [`Point`], and the colour, of each line.
    fn draw_graph(
        &self,
        frame: &mut Frame,
        (area, title): (Rect, Line),
        lines: &[(usize, Color)],
        label: fn(f64) -> String,
    ) {
        let shown = usize::from(area.width - 10).min(HISTORY) / 10 * 10;
        let points = |at: usize| -> Vec<_> {
            let recent = self.history.iter().take(shown + 1).enumerate();
            recent.map(|(age, point)| Some((-(age as f64), point[at]?))).collect()
        };
        // A line breaks where there was no reading, or no request to have a latency.
        let runs: Vec<(Vec<_>, _)> = (lines.iter())
            .flat_map(|(at, color)| {
                let points = points(*at);
                let runs = points.split(Option::is_none).filter(|run| !run.is_empty());
                runs.map(|run| (run.iter().flatten().copied().collect(), *color))
                    .collect::<Vec<_>>()
            })
            .collect();
        let top = round_up(runs.iter().flat_map(|(run, _)| run).fold(1.0, |top, it| it.1.max(top)));
        let datasets = runs.iter().map(|(run, color)| {
            Dataset::default()
                .data(run)
                .graph_type(GraphType::Line)
                .marker(Marker::Braille)
                .fg(*color)
        });
        let span = times::span((self.interval * shown as u32).as_micros() as u64);
        let labels = ["0".to_owned(), label(top)].map(|label| format!("{label:>7}"));
        let chart = Chart::new(datasets.collect())
            .block(
                panel(title).title_bottom(Line::from(format!("last {span}")).dim().right_aligned()),
            )
            .x_axis(Axis::default().bounds([-(shown as f64), 0.0]))
            .y_axis(Axis::default().bounds([0.0, top]).labels(labels).dim());
        frame.render_widget(chart, area);
    }
}

fn point(reading: &Reading) -> Point {
    let [p50, p99] = [reading.p50_us, reading.p99_us].map(|us| Some(us? as f64));
    [Some(reading.requests_per_sec), p50, p99]
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(number: f64) -> f64 {
    let power = 10f64.powf(number.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|it| it * power >= number).unwrap_or(10.0) * power
}

/// A gauge for each worker if there is room, or else a column for each.
fn draw_workers(frame: &mut Frame, area: Rect, busy: &[f64]) {
    let mean = panels::percent(busy.iter().sum::<f64>() / busy.len().max(1) as f64);
    let block = panel(format!("Workers {}, busy {mean}", busy.len()));
    let inner = block.inner(area);
    frame.render_widget(block, area);
    if busy.len() > inner.height.into() {
        // With more workers than columns, each column shows the busiest of a few. An idle one is a dash.
        let room = usize::from(inner.width);
        let columns = busy.chunks(busy.len().div_ceil(room)).flat_map(|some| {
            let height = some.iter().fold(3, |top, it| top.max((it * 100.0) as u64));
            let width = (room / busy.len()).max(1);
            (0..width).map(move |at| if at > 0 && at + 1 == width { 0 } else { height })
        });
        return frame.render_widget(Sparkline::default().data(columns).max(100).green(), inner);
    }
    for ((number, busy), row) in busy.iter().enumerate().zip(inner.rows()) {
        frame.render_widget(gauge(format!("{number} {:>4}", panels::percent(*busy)), *busy), row);
    }
}

fn draw_tiers(frame: &mut Frame, area: Rect, reading: &Reading) {
    let block = panel("Memory and tiers");
    for (tier, row) in panels::tiers(reading).zip(block.inner(area).rows()) {
        let label = format!("{:<7} {:<24}", tier.title, tier.text);
        match tier.fill {
            Some(fill) => frame.render_widget(gauge(label, fill), row),
            None => frame.render_widget(label, row),
        }
    }
    frame.render_widget(block, area);
}

fn gauge(label: String, fill: f64) -> LineGauge<'static> {
    let color = if fill < 0.9 { Color::Green } else { Color::Red };
    let gauge = LineGauge::default().label(label).ratio(fill);
    let gauge = gauge.filled_symbol("█").filled_style(color);
    gauge.unfilled_symbol("·").unfilled_style(Style::new().dim())
}

/// The first column takes what the others, of these widths, leave.
fn table(
    area: Rect,
    titles: [&str; 4],
    widths: [u16; 3],
    rows: impl Iterator<Item = [String; 4]>,
) -> Table<'static> {
    let room = usize::from(area.width - 2 - widths.iter().map(|width| width + 1).sum::<u16>());
    let row = |[name, figures @ ..]: [String; 4]| {
        let figures = figures.map(|figure| Line::from(figure).right_aligned());
        Row::new([Line::from(shorten(name, room))].into_iter().chain(figures))
    };
    let widths = [Fill(1)].into_iter().chain(widths.map(Length));
    Table::new(rows.map(row), widths).header(row(titles.map(Into::into)).dim())
}

/// Leaves out the middle, since the end tells most: a function's own name, or a tenant's number.
fn shorten(name: String, room: usize) -> String {
    let Some(excess) = name.chars().count().checked_sub(room + 1) else { return name };
    let (start, end) = (name.chars().take(room / 4), name.chars().skip(room / 4 + excess + 2));
    start.chain(['…']).chain(end).collect()
}

fn panel<'a>(title: impl Into<Line<'a>>) -> Block<'a> {
    Block::bordered().border_style(Color::DarkGray).title(title.into().reset().bold())
}
