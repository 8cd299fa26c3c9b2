//! One build: runs `rustc` on the tenant's crate and then on the glue, in a scratch folder.

use std::fs;
use std::process::Command;

use annotate_snippets::Level;
use tempfile::TempDir;

use crate::diagnostic::{refusal, report};
use crate::gate::Admitted;
use crate::glue::Glue;
use crate::kit::{Kit, LIBRARY_FLAGS};
use crate::messages::Messages;
use crate::process::Budget;
use crate::source::Source;
use crate::{Artifact, Error, audit, cache};

/// The name of the tenant's file on disk. Its own name is only ever shown.
const SOURCE_FILE: &str = "<source>";

pub(crate) struct Build<'a> {
    pub kit: &'a Kit,
    pub scratch: TempDir,
    budget: Budget,
}

impl<'a> Build<'a> {
    pub fn new(kit: &'a Kit) -> Result<Self, Error> {
        Ok(Self { kit, scratch: cache::scratch(&kit.cache_dir)?, budget: Budget::starting_now() })
    }

    /// Compiles, links and audits a file that the gate has admitted.
    pub fn run(self, Admitted { source, interface }: Admitted) -> Result<Artifact, Error> {
        let messages = self.compile(&source)?;
        let interface = interface.map_err(|error| refusal(&[error], &source))?;
        let dylib = self.link(&source, &Glue::new(&interface.callables))?;
        audit::check(&dylib).map_err(|error| refusal(&[error], &source))?;
        let warnings = interface.warnings.iter().map(|it| it.render(Level::WARNING, &source));
        Ok(Artifact {
            dylib,
            warnings: report(warnings.chain(messages.warnings())),
            functions: interface.callables.into_iter().map(|it| it.function).collect(),
        })
    }

    /// Compiles the tenant's file as a library that can name only the facades.
    pub fn compile(&self, source: &Source) -> Result<Messages, Error> {
        let mut rustc = self.rustc(SOURCE_FILE, &source.text)?;
        rustc.args(LIBRARY_FLAGS).args(["--crate-name=extension", "-Funsafe_code"]);
        rustc.args(self.kit.facade_flags());
        rustc.arg(format!("--remap-path-prefix={SOURCE_FILE}={}", source.name));
        let messages = self.finish(rustc)?;
        if messages.succeeded { Ok(messages) } else { Err(messages.refusal()) }
    }

    pub fn rustc(&self, file: &str, text: &str) -> Result<Command, Error> {
        fs::write(self.scratch.path().join(file), text)?;
        let mut rustc = self.kit.rustc(self.scratch.path());
        rustc.args([file, "--error-format=json"]);
        Ok(rustc)
    }

    pub fn finish(&self, rustc: Command) -> Result<Messages, Error> {
        let mut finished = self.budget.run(rustc)?;
        let scratch = format!("{}/", self.scratch.path().display());
        finished.output = self.kit.scrub(&finished.output.replace(&scratch, ""));
        Messages::parse(&finished)
    }
}
