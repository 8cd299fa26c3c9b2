//! Draws the p99 against the load, as SVG.

use std::ops::Range;

use plotters::prelude::*;

use crate::placement::Popularity;
use crate::plan::{layout, rate_at};
use crate::{Outcome, Plan, Spreading};

const POINTS: i32 = 36;
/// The plot goes up to this many times the target.
const HEADROOM: f64 = 2.0;

impl Plan {
    /// An SVG image of the p99 against the load, with a curve for each outcome's median seed.
    pub fn plot(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string does not fail");
        svg
    }

    /// The least that any request takes.
    fn floor_us(&self) -> f64 {
        self.scenario.round_trip_us + self.scenario.times_in_use().fold(f64::INFINITY, f64::min)
    }

    /// Requests a second, and the p99 in microseconds.
    fn curve(&self, outcome: &Outcome, popularity: &Popularity) -> Vec<(f64, f64)> {
        let scenario = &self.scenario;
        let placement = popularity.place(scenario, outcome.median_seed);
        let mixes = layout(&placement, scenario, (outcome.spreading, outcome.replication)).mixes;
        // The load changes fastest where waits are short, so the points are densest there.
        let floor = self.floor_us();
        let (least, most) =
            ((floor - scenario.round_trip_us) / 10.0, scenario.p99_us * HEADROOM - floor);
        let wait = |at| least * (most / least).powf(f64::from(at) / f64::from(POINTS));
        let point = |p99_us| (rate_at(p99_us, &mixes, scenario), p99_us);
        [(0.0, floor)].into_iter().chain((0..=POINTS).map(|at| point(floor + wait(at)))).collect()
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let scenario = &self.scenario;
        let popularity = Popularity::new(scenario);
        let curves: Vec<_> = self.outcomes.iter().map(|it| self.curve(it, &popularity)).collect();
        let widest = curves.iter().flatten().map(|point| point.0).fold(0.0, f64::max);
        let (unit, units) = [(1e9, "billions of "), (1e6, "millions of "), (1e3, "thousands of ")]
            .into_iter()
            .find(|(unit, _)| widest >= *unit)
            .unwrap_or((1.0, ""));
        // The legend has the room to the right of the curves.
        let (right, target) = (widest / unit * 1.45, scenario.p99_us);

        let times = self.floor_us() * 0.8..target * HEADROOM;
        let ticks = ticks(&times);

        let area = SVGBackend::with_string(svg, (900, 500)).into_drawing_area();
        area.fill(&WHITE)?;
        let title = format!(
            "{} nodes in racks of {}, Zipf {}, {}% writes",
            scenario.nodes,
            scenario.rack_size,
            scenario.zipf,
            (scenario.writes * 1e4).round() / 100.0
        );
        let mut chart = ChartBuilder::on(&area)
            .caption(title, ("sans-serif", 22))
            .margin(15)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(0.0..right, times.log_scale().with_key_points(ticks))?;
        let short = |number: &f64| (*number as f32).to_string();
        (chart.configure_mesh())
            .x_desc(format!("load, in {units}requests a second"))
            .y_desc("p99, in µs")
            .x_label_formatter(&short)
            .y_label_formatter(&short)
            .label_style(("sans-serif", 16))
            .max_light_lines(0)
            .draw()?;

        let mut line = |name: &str, points: Vec<(f64, f64)>, style: ShapeStyle, dashed: bool| {
            let dash = if dashed { 7 } else { 24 };
            let series = match dashed {
                true => chart.draw_series(DashedLineSeries::new(points, dash, 4, style)),
                false => chart.draw_series(LineSeries::new(points, style)),
            };
            let sample = move |(x, y)| {
                plotters::element::DashedPathElement::new([(x, y), (x + 22, y)], dash, 4, style)
            };
            series.map(|series| _ = series.label(name).legend(sample))
        };
        for (outcome, curve) in self.outcomes.iter().zip(curves) {
            let colour = match outcome.spreading {
                Spreading::None => RGBColor(213, 94, 0),
                Spreading::Static => RGBColor(0, 114, 178),
                Spreading::Adaptive => RGBColor(0, 158, 115),
            };
            let suffix = if outcome.replication { ", replicated" } else { "" };
            let name = format!("{}{suffix}", outcome.spreading.name());
            let points = curve.into_iter().map(|(rate, p99_us)| (rate / unit, p99_us)).collect();
            line(&name, points, colour.stroke_width(2), outcome.replication)?;
        }
        line("target", vec![(0.0, target), (right, target)], BLACK.stroke_width(1), false)?;
        (chart.configure_series_labels())
            .position(SeriesLabelPosition::LowerRight)
            .label_font(("sans-serif", 16))
            .background_style(WHITE)
            .border_style(BLACK.mix(0.3))
            .draw()?;
        Ok(area.present()?)
    }
}

/// The round numbers to mark on a logarithmic axis.
fn ticks(range: &Range<f64>) -> Vec<f64> {
    let steps: &[f64] = if range.end / range.start > 1e4 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let all = (-4..9).flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
    all.filter(|tick| (range.start..=range.end).contains(tick)).collect()
}
