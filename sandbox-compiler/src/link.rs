//! The second half of a build: links the tenant's library, the glue and the SDK into a dylib.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::Error;
use crate::build::Build;
use crate::glue::Glue;
use crate::messages::GLUE_FILE;
use crate::source::Source;
use crate::toolchain::Linker;

const DYLIB_LIMIT_BYTES: u64 = 16 << 20;

const LAYOUT: &str = include_str!("layout.ld");

impl Build<'_> {
    /// Compiles the glue, and links it with the tenant's library and the SDK.
    pub fn link(&self, source: &Source, glue: &Glue) -> Result<Vec<u8>, Error> {
        let mut rustc = self.rustc(GLUE_FILE, &glue.text)?;
        rustc.args(["--crate-name=glue", "--crate-type=cdylib", "-Clto=fat", "-Cstrip=symbols"]);
        rustc.args(["--cap-lints=allow", "--extern=extension=libextension.rlib"]);
        rustc.arg(self.kit.sdk_flag());
        lay_out(&mut rustc, &self.kit.toolchain.linker, self.scratch.path())?;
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
}

/// Has a `rustc` that works in `folder` link a dylib in the one layout that the audit accepts.
pub(crate) fn lay_out(rustc: &mut Command, linker: &Linker, folder: &Path) -> io::Result<()> {
    linker.configure(rustc);
    let flags = ["-Tlayout.ld", "--no-eh-frame-hdr", "--hash-style=gnu", "--build-id=none"];
    rustc.args(flags.map(|flag| format!("-Clink-arg={flag}")));
    fs::write(folder.join("layout.ld"), LAYOUT)
}
