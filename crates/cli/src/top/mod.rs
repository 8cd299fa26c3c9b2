//! `tenon top`: a live view of a server, or one reading of it.

mod panels;
mod reading;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tenon_bench::Interrupt;

use self::reading::{Reader, Reading};
use self::screen::Screen;
use crate::output::{self, Format};
use crate::target::Target;

/// How long keys are waited for, before a new reading or a signal is looked for.
const KEY_WAIT: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Top {
    /// The time that each reading covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    #[command(flatten)]
    format: Format,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = tenon_bench::parse_duration(text)?;
    let is_allowed = interval >= Duration::from_millis(100);
    is_allowed.then_some(interval).ok_or_else(|| "it must be at least 100ms".to_owned())
}

impl Top {
    pub fn run(self, target: &Target) -> Result<()> {
        let mut reader = Reader::connect(target)?;
        // A short one fills the screen at once, and finds the tenants whose functions matter.
        let first = reader.read(self.interval / 10)?;
        if self.format.json {
            return output::print_json(&reader.read_whole(self.interval)?);
        }
        if !io::stdout().is_terminal() {
            return print(&reader.read_whole(self.interval)?, &self.format);
        }
        let screen = Screen::new(target.operator_url()?.address, self.interval, first);
        let (interrupt, (sender, readings)) = (Interrupt::watch()?, mpsc::sync_channel(1));
        // It is left behind at the end, since it may be waiting for a server that is gone.
        thread::spawn(move || while sender.send(reader.read(self.interval)).is_ok() {});
        let shown = ratatui::try_init()
            .and_then(|mut terminal| show(&mut terminal, screen, &readings, &interrupt));
        ratatui::restore();
        shown.context("cannot use the terminal; --json prints one reading")
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    readings: &Receiver<Result<Reading>>,
    interrupt: &Interrupt,
) -> io::Result<()> {
    let mut has_changed = true;
    while interrupt.check().is_ok() {
        if has_changed {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        has_changed = event::poll(KEY_WAIT)?;
        if has_changed && let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                _ => {}
            }
        }
        has_changed |= readings.try_recv().map(|reading| screen.add(reading)).is_ok();
    }
    Ok(())
}

/// The same figures as plain text.
fn print(reading: &Reading, format: &Format) -> Result<()> {
    let lines = [panels::summary(reading), panels::throughput(reading), panels::latency(reading)];
    let workers = reading.workers_busy.iter().map(|busy| panels::percent(*busy));
    let workers = format!("Workers {}", workers.collect::<Vec<_>>().join(" "));
    let tiers = panels::tiers(reading).map(|tier| format!("{} {}", tier.title, tier.text));
    lines.into_iter().chain([workers]).chain(tiers).try_for_each(output::print)?;
    output::print("")?;
    format.table(&(), panels::TENANT_TITLES, panels::tenants(reading))?;
    output::print("")?;
    format.table(&(), panels::FUNCTION_TITLES, panels::functions(reading))
}
