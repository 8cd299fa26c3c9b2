//! The `tenon` binary under a steady, mixed load, with restarts. It keeps all that it has
//! acknowledged, and what it holds levels off. `scripts/soak` runs it for an hour.
//!
//! ```text
//! | run | run | run | run |            the long run            | a last start
//!      KILL  TERM  KILL  TERM         | middle third | last third KILL
//! ```

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod disk;
    pub mod footprint;
    pub mod host;
    pub mod ledger;
    pub mod metrics;
    pub mod raw;
    pub mod shell;
}

mod actor;
mod calls;
mod extensions;
mod levels;
mod link;
mod operator;
mod records;
mod transfers;
mod visitors;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};
use std::{env, thread};

use actor::{Cast, PATIENCE, Stage, Tally};
use levels::Levels;
use records::{Records, Shape};
use support::host::Network;
use support::metrics::scrape;
use support::shell::Shell;

/// The network is the test's own, so the ports are free.
const RESP: &str = "127.0.0.1:6379";
const METRICS: &str = "127.0.0.1:9411";

/// The records take about twice the 40 MiB that this leaves them.
const FLAGS: &str = "--listen 127.0.0.1:7411 --udp 127.0.0.1:7411 --workers 2 --memory 64MiB \
    --shared-tier tier --disk-cache 16MiB --build-cache builds --log-level warn --slow-call 1s";

const MINUTES: &str = "TENON_SOAK_MINUTES";
const SEED: &str = "TENON_SOAK_SEED";

/// The shortest soak whose levels are judged.
const LONG_ENOUGH: Duration = Duration::from_secs(10 * 60);

/// What the server's own counters must show to have happened, with each one's unit.
const COUNTERS: [(&str, &str, f64); 3] = [
    ("KiB written to the tier", "shared_tier_written_bytes_total", 1024.0),
    ("KiB read from the tier", "shared_tier_read_bytes_total", 1024.0),
    ("datagrams received", "worker_received_datagrams_total", 1.0),
];
const EVICTED: &str = "samples with records evicted";
const STOPS: [(&str, &str, Option<i32>); 2] =
    [("stops by SIGKILL", "KILL", None), ("stops by SIGTERM", "TERM", Some(0))];

struct Soak {
    shell: Shell,
    cast: Cast,
    levels: Levels,
    runs: usize,
}

impl Soak {
    fn new(length: Duration, seed: u64) -> Self {
        let mut shell = Shell::new();
        serve(&mut shell);
        let mut cast = Cast::new(seed);
        cast.tally.expect(COUNTERS.map(|it| it.0));
        cast.tally.expect(STOPS.map(|it| it.0).into_iter().chain([EVICTED]));
        actor::block_on(engage(&mut cast, &shell, length)).unwrap();
        assert_eq!(shell.stop("TERM").0, Some(0));
        Self { shell, cast, levels: Levels::new(length), runs: 0 }
    }

    /// Starts the server and has each actor verify what it was promised. Then it lets them go on for
    /// `length`, and until `is_enough`, and stops the server in their midst.
    fn run(&mut self, length: Duration, is_enough: fn(&Tally) -> bool) {
        let Self { shell, cast: Cast { roles, tally, .. }, levels, runs } = self;
        let (event, signal, expected_status) = STOPS[*runs % STOPS.len()];
        *runs += 1;
        serve(shell);
        let (stage, count) = (Stage::new(shell.url("admin"), tally), roles.len());
        thread::scope(|scope| {
            let play = |role| scope.spawn(|| stage.play(role));
            let actors: Vec<_> = roles.iter_mut().map(play).collect();
            let watched = catch_unwind(AssertUnwindSafe(|| {
                let tick = || {
                    assert!(!actors.iter().any(|it| it.is_finished()), "an actor has failed");
                    thread::sleep(Duration::from_millis(20));
                };
                while stage.verified() < count {
                    tick();
                }
                let end = Instant::now() + length;
                while Instant::now() < end || !is_enough(tally) {
                    assert!(Instant::now() < end + PATIENCE, "never: {:?}", tally.missing());
                    tally.add(EVICTED, levels.sample_if_due(*runs, shell).into());
                    tick();
                }
                let metrics = scrape(METRICS.parse().unwrap());
                for (event, name, unit) in COUNTERS {
                    let series = metrics.iter().filter(|it| it.0.starts_with(name));
                    tally.add(event, (series.map(|it| it.1).sum::<f64>() / unit) as u64);
                }
            }));
            let (status, log) = stage.end(|| shell.stop(signal));
            eprint!("{log}");
            watched.unwrap_or_else(|panic| resume_unwind(panic));
            assert_eq!(status, expected_status, "after SIG{signal}");
            assert!(!log.contains("panicked") && !log.contains("ERROR"), "see the server's log");
        });
        tally.add(event, 1);
    }
}

fn serve(shell: &mut Shell) {
    let mut command = shell.command(&format!("serve {FLAGS} --resp {RESP} --metrics {METRICS}"));
    shell.start(command.env_remove(MINUTES).env_remove(SEED));
}

/// Makes the tenants, with all the records that they will ever have at once.
async fn engage(cast: &mut Cast, shell: &Shell, length: Duration) -> anyhow::Result<()> {
    let admin = actor::connect(&shell.url("admin")).await?;
    for (number, shape) in Shape::ALL.into_iter().enumerate() {
        let url = admin.create_tenant(&format!("records-{number}")).await?;
        let records = Records::new(url, shape, &mut cast.rng).await?;
        cast.add(records);
    }
    for number in 0..4 {
        let mut url = admin.create_tenant(&format!("bank-{number}")).await?;
        url.is_udp = number == 0;
        cast.add(transfers::Transfers::new(url).await?);
    }
    cast.add(extensions::Author::new(admin.create_tenant("author").await?));
    cast.add(calls::Runaways::new(&admin).await?);
    cast.add(calls::Waiters::new(&admin).await?);
    cast.add(visitors::Visitors::new(&admin).await?);
    cast.add(operator::Guests::default());
    cast.add(operator::Backups::new(shell, (length / 60).max(Duration::from_secs(3))));
    Ok(())
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// In namespaces of its own it is root, and so may count the server's descriptors and mappings.
#[test]
#[ignore = "needs unshare, ip and user namespaces"]
fn nothing_acknowledged_is_lost_and_the_levels_hold() {
    Network::around(|_| {
        let length = Duration::from_secs(setting(MINUTES).map_or(30, |minutes| minutes * 60));
        let seed = setting(SEED).unwrap_or(1);
        eprintln!("a soak of {length:?}, with seed {seed}");
        let mut soak = Soak::new(length, seed);

        // An even number, so that the long run ends with a kill.
        let short_runs = 2 * (length.as_secs() as u32 / 360).max(2);
        (0..short_runs).for_each(|_| soak.run(length / 2 / short_runs, |_| true));
        soak.run(length / 2, |tally| tally.missing().is_empty());
        let long_run = soak.runs;
        soak.run(Duration::ZERO, |_| true);

        eprintln!("\n{}", soak.cast.tally);
        assert!(soak.shell.ok("check tenon-data --shared-tier tier").contains("no damage"));
        if length >= LONG_ENOUGH {
            let rising = soak.levels.rising(long_run);
            assert!(rising.is_empty(), "these have not levelled off: {rising:?}");
        } else {
            eprintln!("the levels are not judged in less than {LONG_ENOUGH:?}");
        }
    });
}
