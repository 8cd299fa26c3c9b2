//! Draws panels of lines, one below the other, as an SVG file.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::table::print_plot;

const CHART_WIDTH: u32 = 690;
const LEGEND_WIDTH: u32 = 190;
const PANEL_HEIGHT: u32 = 320;
const FONT: (&str, u32) = ("sans-serif", 17);

/// Colour-blind readers can tell these apart.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
const SHADE: RGBColor = RGBColor(255, 236, 200);
const GRID: RGBColor = RGBColor(225, 225, 225);

/// A line of more points than this has no dots on them.
const MOST_DOTS: usize = 20;

pub struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// The name and the points of each.
    pub lines: Vec<(&'static str, Vec<(f64, f64)>)>,
    /// A stretch of the x axis.
    pub shaded: Option<Range<f64>>,
}

/// An axis, with its label.
#[derive(Clone, Copy)]
pub enum Axis {
    /// From zero.
    Linear(&'static str),
    /// With a tick at each power of this base.
    Log(&'static str, f64),
}

/// Draws `panels` into a file of this name under `target`, and adds that to the results.
pub fn draw(name: &str, subject: &str, panels: &[Panel]) -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let size = (CHART_WIDTH + LEGEND_WIDTH, PANEL_HEIGHT * panels.len() as u32);
    let sheet = SVGBackend::new(&path, size).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(sheet.split_evenly((panels.len(), 1))) {
        panel.draw(&area)?;
    }
    sheet.present()?;
    print_plot(subject, path.clone());
    Ok(())
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Result<()> {
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let x = Scale::around(self.x, points().map(|point| point.0).collect())?;
        let y = Scale::around(self.y, points().map(|point| point.1).collect())?;
        let (labels, heights) = ([x.label, y.label], y.range());
        let (area, legend) = area.split_horizontally(CHART_WIDTH);
        let mut chart = ChartBuilder::on(&area)
            .caption(&self.title, (FONT.0, 20))
            .margin(12)
            .margin_right(20)
            .x_label_area_size(44)
            .y_label_area_size(76)
            .build_cartesian_2d(x, y)?;
        let shade = |x: &Range<f64>| {
            Rectangle::new([(x.start, heights.start), (x.end, heights.end)], SHADE.filled())
        };
        chart.draw_series(self.shaded.iter().map(shade))?;
        let short = |number: &f64| (*number as f32).to_string();
        (chart.configure_mesh())
            .x_desc(labels[0])
            .y_desc(labels[1])
            .x_label_formatter(&short)
            .y_label_formatter(&short)
            .label_style(FONT)
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .draw()?;

        for (at, (name, points)) in self.lines.iter().enumerate() {
            let style = COLOURS[at % COLOURS.len()].filled().stroke_width(2);
            let dot_size = if points.len() <= MOST_DOTS { 3 } else { 0 };
            chart.draw_series(LineSeries::new(points.clone(), style).point_size(dot_size))?;
            let top = 50 + 24 * at as i32;
            legend.draw(&PathElement::new([(0, top + 6), (22, top + 6)], style))?;
            legend.draw(&Text::new(*name, (30, top), FONT))?;
        }
        Ok(())
    }
}

/// An axis that has been fitted to its values, and ends on a tick at each side. Plotters' own
/// linear and logarithmic axes are of different types, so no one function could draw with either.
struct Scale {
    label: &'static str,
    ticks: Vec<f64>,
    warp: fn(f64) -> f64,
}

impl Scale {
    fn around(axis: Axis, values: Vec<f64>) -> Result<Self> {
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        let most = values.iter().copied().fold(0.0, f64::max);
        ensure!(most > 0.0 && most.is_finite(), "there is nothing to plot in {values:?}");
        Ok(match axis {
            Axis::Linear(label) => {
                let step = RangedCoordf64::from(0.0..most).key_points(8)[1];
                let ticks = (0..=(most / step) as u32 + 1).map(|at| step * f64::from(at));
                Self { label, ticks: ticks.collect(), warp: |value| value }
            }
            Axis::Log(label, base) => {
                ensure!(least > 0.0, "{least} has no place on the logarithmic axis of {label}");
                let first = least.log(base).floor() as i32;
                let powers = first..=(most.log(base).ceil() as i32).max(first + 1);
                Self { label, ticks: powers.map(|power| base.powi(power)).collect(), warp: f64::ln }
            }
        })
    }
}

impl Ranged for Scale {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let Range { start, end } = self.range();
        let [start, end, value] = [start, end, *value].map(self.warp);
        RangedCoordf64::from(start..end).map(&value, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0]..self.ticks[self.ticks.len() - 1]
    }
}
