//! The log on standard error: one event a line, as text or as JSON.

mod queue;

use std::io::{self, Write};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;

pub use self::queue::LogQueue;
use crate::output::escape;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// One object a line
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// Writes events of `level` and above from now on.
pub fn start(format: Format, level: Level) {
    FORMAT.get_or_init(|| format);
    let log = tracing_subscriber::fmt().with_writer(move || Lines(format, queue::writer()));
    let log = log.with_target(false).log_internal_errors(false).with_max_level(match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    });
    match format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}

/// Whether a program reads standard error, so that all on it must be events.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// Keeps each event on one line that cannot steer a terminal, whatever the code that logs it put
/// in. The subscriber hands over a whole event in each write.
struct Lines<W>(Format, W);

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        let line = match self.0 {
            Format::Text => escape::line(&text),
            Format::Json => escape::json(&text),
        };
        self.1.write_all((line + "\n").as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_field_cannot_start_a_line_or_steer_a_terminal() {
        let (mut reader, writer) = io::pipe().unwrap();
        let log = tracing_subscriber::fmt()
            .with_writer(move || Lines(Format::Text, writer.try_clone().unwrap()));
        let cause = "a\nERROR forged\r\x1b[2J\u{202e}";
        tracing::subscriber::with_default(log.finish(), || tracing::warn!(%cause, "{cause}"));
        let mut logged = String::new();
        reader.read_to_string(&mut logged).unwrap();
        assert_eq!(logged.matches(r"a\nERROR forged\r\x1b[2J\u{202e}").count(), 2, "{logged}");
        assert_eq!(logged.matches(char::is_control).collect::<String>(), "\n");
    }
}
