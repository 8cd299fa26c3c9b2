//! `tenon bench`: hands its flags to the load generator and prints the report.

use anyhow::Result;

use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    options: tenon_bench::Options,
    #[command(flatten)]
    format: Format,
}

impl Bench {
    pub fn run(mut self, target: &Target) -> Result<()> {
        self.options.tls_ca.clone_from(&target.tls_ca);
        let operator = self.options.needs_url().then(|| target.operator_url()).transpose()?;
        let report = tenon_bench::run(&self.options, operator.as_ref())?;
        if self.format.json { output::print_json(&report) } else { output::print(report) }
    }
}
