//! Times as people read them.

use std::time::{Duration, SystemTime};

/// A length of time, in a few characters.
pub fn span(us: u64) -> String {
    match (us, us / 1_000_000) {
        (..1000, _) => format!("{us}µs"),
        (_, ..60) => format!("{:.1?}", Duration::from_micros(us)),
        (_, seconds @ ..3600) => format!("{}m{:02}s", seconds / 60, seconds % 60),
        (_, seconds @ ..86_400) => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        (_, seconds) => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A Unix time, as RFC 3339.
pub fn date(unix_ms: u64) -> String {
    /// The end of the year 9999, after which there is no such form.
    const LAST_MS: u64 = 253_402_300_799_999;
    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_MS));
    humantime::format_rfc3339_millis(at).to_string()
}
