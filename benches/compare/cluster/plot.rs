//! Draws replies over time.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use plotters::prelude::*;
use tenon_bench::TIMELINE_STEP;

/// Each point is the mean of this many steps.
const STEPS: usize = 5;

/// One run.
pub struct Line {
    pub title: &'static str,
    /// Operations a second.
    pub offered: f64,
    pub timeline: Vec<u64>,
    /// The steps during which records moved.
    pub moving: Range<usize>,
}

/// Draws one below the other, and returns the file.
pub fn draw(lines: &[Line]) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("migration.svg");
    let sheet = SVGBackend::new(&path, (760, 280 * lines.len() as u32)).into_drawing_area();
    sheet.fill(&WHITE)?;
    let seconds = |steps: usize| (TIMELINE_STEP * steps as u32).as_secs_f64();
    for (Line { title, offered, timeline, moving }, area) in
        lines.iter().zip(sheet.split_evenly((lines.len(), 1)))
    {
        let rates: Vec<_> = timeline
            .chunks_exact(STEPS)
            .map(|it| it.iter().sum::<u64>() as f64 / seconds(STEPS) / 1e6)
            .collect();
        let (end, top, offered) = (
            seconds(timeline.len()),
            rates.iter().fold(0.0, |top, it| it.max(top)) * 1.1,
            offered / 1e6,
        );
        let mut chart = ChartBuilder::on(&area)
            .caption(
                format!("Served (blue) and offered (grey), {title}. The move is shaded."),
                ("sans-serif", 17),
            )
            .margin(10)
            .x_label_area_size(36)
            .y_label_area_size(48)
            .build_cartesian_2d(0.0..end, 0.0..top)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .x_desc("seconds")
            .y_desc("M requests a second")
            .draw()?;
        let corners = [(seconds(moving.start), 0.0), (seconds(moving.end), top)];
        chart.draw_series([Rectangle::new(corners, RGBColor(255, 236, 200).filled())])?;
        chart.draw_series(LineSeries::new(
            [(0.0, offered), (end, offered)],
            RGBColor(128, 128, 128),
        ))?;
        chart.draw_series(LineSeries::new(
            rates.iter().enumerate().map(|(at, rate)| (seconds(at * STEPS), *rate)),
            BLUE,
        ))?;
    }
    sheet.present()?;
    drop(sheet);
    Ok(path)
}
