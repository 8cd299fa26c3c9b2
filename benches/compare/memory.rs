//! Memory: a server's resident set over its live records, when loaded and under churn.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use tenon_bench::Report;

use crate::lab::{Kind, Lab};
use crate::table::{Goal, print_row};
use crate::{peak, stalled};

const LOADED_GOAL_BYTES: f64 = 180.0;
pub const CHURNING_GOAL_BYTES: f64 = 1.5 * LOADED_GOAL_BYTES;

const CHURN: &str = "--warmup 3s --duration 9s";

/// Time for a server to finish starting, or growing its index.
const SETTLE: Duration = Duration::from_millis(500);

pub fn loaded(lab: &Lab) -> Result<()> {
    for millions in [1, 2, 5, 10] {
        let measure = |kind| {
            let server = lab.start(kind)?;
            thread::sleep(SETTLE);
            let empty = server.resident_bytes()?;
            server.load(&format!("--records {millions}M"))?;
            thread::sleep(SETTLE);
            let whole = server.resident_bytes()?;
            anyhow::Ok([whole - empty, whole].map(|bytes| bytes / f64::from(millions) / 1e6))
        };
        let (tenon, valkey) = (measure(Kind::Tenon)?, measure(Kind::Valkey)?);
        print_bytes(&format!("a record, of {millions}M"), [tenon[0], valkey[0]], LOADED_GOAL_BYTES);
        print_bytes("  with the empty server's", [tenon[1], valkey[1]], LOADED_GOAL_BYTES);
    }
    Ok(())
}

pub fn overwrites(lab: &Lab) -> Result<()> {
    let flags = "--workload overwrite --distribution uniform";
    churn(lab, "peak under overwrites, with a stalled client", flags, |report| {
        report.settings.records.into()
    })
}

/// The rate is one that both servers sustain, and keeps a million records alive.
pub fn expiry(lab: &Lab) -> Result<()> {
    let flags = "--workload expire --rate 500k --ttl 2s";
    let live = |report: &Report| report.ops_per_sec * report.settings.ttl.as_secs_f64();
    churn(lab, "peak under expiry, with a stalled client", flags, live)
}

fn churn(lab: &Lab, name: &str, flags: &str, live_records: fn(&Report) -> f64) -> Result<()> {
    let measure = |kind| {
        let server = lab.start(kind)?;
        let bench = server.load(&format!("{CHURN} {flags}"))?;
        let _stalled = stalled::attach(&server)?;
        let (report, peak) = peak::during(&bench, || server.resident_bytes())?;
        anyhow::Ok((peak.bytes / live_records(&report), peak.growth))
    };
    let (tenon, valkey) = (measure(Kind::Tenon)?, measure(Kind::Valkey)?);
    print_bytes(name, [tenon.0, valkey.0], CHURNING_GOAL_BYTES);
    print_row("  its growth in the last third", &[tenon.1, valkey.1], Goal::None);
    Ok(())
}

fn print_bytes(name: &str, bytes: [f64; 2], goal_bytes: f64) {
    let cells = bytes.map(|bytes| format!("{bytes:.1} B"));
    print_row(name, &cells, Goal::Under(bytes[0], goal_bytes, "B"));
}
