//! A benchmark from start to end: set up, load, measure, clean up.

use std::sync::Arc;

use anyhow::{Context, Result};
use tenon_protocol::Url;

use crate::driver::{Job, Phase, Plan, Tally};
use crate::exchange::Composer;
use crate::target::{Target, Tenants};
use crate::workload::{self, Sweep};
use crate::{Interrupt, Options, Report, records};

/// Loads the records, measures once and cleans up. Against Tenon it needs the operator's URL.
///
/// A wrong reply, a stalled server and Ctrl-C are errors, and it cleans up after them too.
/// It blocks, so call it from outside any async runtime.
pub fn run(options: &Options, operator: Option<&Url>) -> Result<Report> {
    let bench = Bench::load(options, operator)?;
    let report = bench.measure()?;
    bench.clean_up()?;
    Ok(report)
}

/// A loaded workload, which can be measured many times. Dropping it cleans up.
pub struct Bench {
    options: Options,
    target: Target,
    job: Arc<dyn Job>,
    composer: Composer,
    interrupt: Interrupt,
    /// Knows which records were sent. `None` once there is nothing to clean up.
    loaded: Option<Arc<Sweep>>,
}

impl Bench {
    /// Makes the tenants, pushes their extensions and loads their records.
    pub fn load(options: &Options, operator: Option<&Url>) -> Result<Self> {
        options.check()?;
        Self::fill(options, Target::new(options, operator)?)
    }

    /// The same for tenants that exist, which keep the extensions that they have and are not removed.
    pub fn load_into(options: &Options, tenants: &[Url]) -> Result<Self> {
        options.check()?;
        Self::fill(options, Target::Tenon(Tenants::given(tenants, options)?))
    }

    fn fill(options: &Options, target: Target) -> Result<Self> {
        let run_name = records::run_name();
        let (dataset, job) = workload::choose(options);
        let load = Arc::new(Sweep::load(dataset.clone(), options.tenants));
        let mut bench = Self {
            options: options.clone(),
            target,
            job,
            composer: Composer::new(options, &run_name),
            interrupt: Interrupt::watch()?,
            loaded: Some(load.clone()),
        };
        match &mut bench.target {
            Target::Tenon(tenants) => {
                tenants.create(options, &run_name, dataset.functions(), &bench.interrupt)?;
            }
            Target::Resp(server) => server.load_scripts(dataset.functions())?,
            Target::Echo { .. } | Target::Embedded(_) => {}
        }
        bench.sweep("loading records", load, &bench.interrupt)?;
        Ok(bench)
    }

    /// Opens new connections, warms up and measures.
    pub fn measure(&self) -> Result<Report> {
        let tally = self.drive(self.job.clone(), Phase::Measure, &self.interrupt)?;
        Ok(Report::new(&self.options, tally))
    }

    /// Changes the connections, and the operations in flight on each, for later measurements.
    pub fn set_load(&mut self, connections: u32, depth: u32) {
        let threads = self.options.threads.min(connections);
        self.options = Options { connections, depth, threads, ..self.options.clone() };
    }

    /// Changes options for later measurements. They must still describe the records that were loaded.
    pub fn change(&mut self, change: impl FnOnce(&mut Options)) {
        change(&mut self.options);
        self.job = workload::choose(&self.options).1;
    }

    /// Removes the tenants, or the keys on a Redis-protocol server.
    pub fn clean_up(mut self) -> Result<()> {
        self.remove()
    }

    /// Never cleans up, which saves time on a server that will be thrown away.
    #[must_use]
    pub fn without_clean_up(mut self) -> Self {
        self.loaded = None;
        self
    }

    fn remove(&mut self) -> Result<()> {
        let Some(loaded) = self.loaded.take() else { return Ok(()) };
        match &mut self.target {
            Target::Tenon(tenants) => tenants.remove(&self.options),
            // No interrupt is watched here, since one may be the reason for cleaning up.
            Target::Resp(_) => {
                self.sweep("removing records", loaded.undo().into(), &Interrupt::default())
            }
            Target::Echo { .. } | Target::Embedded(_) => Ok(()),
        }
        .context("the benchmark could not clean up")
    }

    fn sweep(&self, name: &'static str, sweep: Arc<Sweep>, interrupt: &Interrupt) -> Result<()> {
        match sweep.records() {
            0 => Ok(()),
            operations => self.drive(sweep, Phase::Sweep { name, operations }, interrupt).map(drop),
        }
    }

    fn drive(&self, job: Arc<dyn Job>, phase: Phase, interrupt: &Interrupt) -> Result<Tally> {
        let Self { options, composer, target, .. } = self;
        job.drive(target, &Plan { options, composer, interrupt, phase })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("warning: {error:#}");
        }
    }
}
