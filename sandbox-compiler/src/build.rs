//! One build: runs `rustc` on the tenant's crate and then on the glue, in a scratch folder.

use std::fs::{self, File};
use std::io::BufReader;
use std::process::Command;

use annotate_snippets::Level;
use tempfile::TempDir;

use crate::diagnostic::{refusal, report};
use crate::gate::{Admitted, Interface, Outline, linked, mir};
use crate::glue::Glue;
use crate::kit::{Kit, LIBRARY_FLAGS};
use crate::messages::{GLUE_FILE, Messages};
use crate::process::Budget;
use crate::source::Source;
use crate::{Artifact, Error, audit, cache};

/// The name of the tenant's file on disk. Its own name is only ever shown.
const SOURCE_FILE: &str = "<source>";

const MIR_FILE: &str = "extension.mir";
const MIR_LIMIT_BYTES: u64 = 64 << 20;

/// The LLVM IR of all that is linked.
const IR_FILE: &str = "linked.ll";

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
    pub fn run(self, Admitted { source, interface, outline }: Admitted) -> Result<Artifact, Error> {
        let messages = self.compile(&source)?;
        let interface = interface.map_err(|error| refusal(&[error], &source))?;
        self.check_mir(&source, &outline, &interface)?;
        let dylib = self.link(&source, &Glue::new(&interface.callables, self.kit.extent))?;
        let ir = BufReader::new(File::open(self.scratch.path().join(IR_FILE))?);
        if let Some(error) = linked::check(ir, &source, &outline, &interface)? {
            return Err(refusal(&[error], &source));
        }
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
        self.compile_with(source, &[])
    }

    /// Compiles the file again, since stable `rustc` gives unoptimized MIR only with unoptimized
    /// code. Nothing that the file can observe differs between the two runs.
    pub fn check_mir(
        &self,
        source: &Source,
        outline: &Outline,
        interface: &Interface,
    ) -> Result<(), Error> {
        let emit = format!("--emit=mir={MIR_FILE}");
        self.compile_with(
            source,
            &[&emit, "-Copt-level=0", "-Cdebug-assertions=off", "--cap-lints=allow"],
        )?;
        let file = self.scratch.path().join(MIR_FILE);
        if file.metadata()?.len() > MIR_LIMIT_BYTES {
            return Err(Error::Limit(format!(
                "{} expands to over {} MiB of code to check; split it into several extensions",
                source.name,
                MIR_LIMIT_BYTES >> 20
            )));
        }
        mir::check(&fs::read_to_string(file)?, &source.name, outline, interface)
            .map_err(|errors| refusal(&errors, source))
    }

    fn compile_with(&self, source: &Source, flags: &[&str]) -> Result<Messages, Error> {
        let mut rustc = self.rustc(SOURCE_FILE, &source.text)?;
        rustc.args(LIBRARY_FLAGS).args(["--crate-name=extension", "-Funsafe_code"]);
        rustc.args(self.kit.facade_flags()).args(flags);
        rustc.arg(format!("--remap-path-prefix={SOURCE_FILE}={}", source.name));
        let messages = self.finish(rustc)?;
        if messages.succeeded { Ok(messages) } else { Err(messages.refusal()) }
    }

    pub fn rustc(&self, file: &str, text: &str) -> Result<Command, Error> {
        fs::write(self.scratch.path().join(file), text)?;
        let mut rustc = self.kit.rustc(self.scratch.path());
        rustc.args([file, "--error-format=json"]);
        if file == GLUE_FILE {
            rustc.arg(format!("--emit=link,llvm-ir={IR_FILE}"));
        }
        Ok(rustc)
    }

    pub fn finish(&self, rustc: Command) -> Result<Messages, Error> {
        let mut finished = self.budget.run(rustc)?;
        let scratch = format!("{}/", self.scratch.path().display());
        finished.output = self.kit.scrub(&finished.output.replace(&scratch, ""));
        Messages::parse(&finished)
    }
}
