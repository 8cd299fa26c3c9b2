//! One build: runs `rustc` on the tenant's crate and then on the glue, in a scratch folder.

use std::fs;
use std::process::Command;

use annotate_snippets::Level;
use tempfile::TempDir;

use crate::diagnostic::{refusal, report};
use crate::gate::Admitted;
use crate::glue::Glue;
use crate::kit::{Kit, LIBRARY_FLAGS};
use crate::messages::{GLUE_FILE, Messages};
use crate::process::Budget;
use crate::source::Source;
use crate::{Artifact, Error, audit, cache};

const DYLIB_LIMIT_BYTES: u64 = 16 << 20;

/// The name of the tenant's file on disk. Its own name is only ever shown.
const SOURCE_FILE: &str = "<source>";

/// Nothing unwinds, and the tables for it would bring the dylib's only writable data.
const LINKER_SCRIPT: &str = "SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .data.DW.ref.* .comment) }
} INSERT AFTER .text;";

pub(crate) struct Build<'a> {
    kit: &'a Kit,
    scratch: TempDir,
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

    /// Compiles the glue, and links it with the tenant's library and the SDK.
    fn link(&self, source: &Source, glue: &Glue) -> Result<Vec<u8>, Error> {
        let mut rustc = self.rustc(GLUE_FILE, &glue.text)?;
        rustc.args(["--crate-name=glue", "--crate-type=cdylib", "-Clto=fat", "-Cstrip=symbols"]);
        rustc.args(["--cap-lints=allow", "--extern=extension=libextension.rlib"]);
        rustc.arg(self.kit.sdk_flag());
        self.kit.toolchain.linker.configure(&mut rustc);
        fs::write(self.scratch.path().join("dylib.ld"), LINKER_SCRIPT)?;
        rustc.args(["-Clink-arg=-Tdylib.ld", "-Clink-arg=--no-eh-frame-hdr"]);
        let messages = self.finish(rustc)?;
        if !messages.succeeded {
            return Err(messages.glue_refusal(source, glue));
        }
        let dylib = self.scratch.path().join("libglue.so");
        if dylib.metadata()?.len() > DYLIB_LIMIT_BYTES {
            return Err(Error::Limit(format!(
                "the built extension is over the {} MiB limit; keep large data in records",
                DYLIB_LIMIT_BYTES >> 20
            )));
        }
        Ok(fs::read(dylib)?)
    }

    fn rustc(&self, file: &str, text: &str) -> Result<Command, Error> {
        fs::write(self.scratch.path().join(file), text)?;
        let mut rustc = self.kit.rustc(self.scratch.path());
        rustc.args([file, "--error-format=json"]);
        Ok(rustc)
    }

    fn finish(&self, rustc: Command) -> Result<Messages, Error> {
        let mut finished = self.budget.run(rustc)?;
        let scratch = format!("{}/", self.scratch.path().display());
        finished.output = self.kit.scrub(&finished.output.replace(&scratch, ""));
        Messages::parse(&finished)
    }
}
