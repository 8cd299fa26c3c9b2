//! The second half of a build: links the tenant's library, the glue and the SDK into a dylib.

use std::fs;

use crate::Error;
use crate::build::Build;
use crate::glue::Glue;
use crate::messages::GLUE_FILE;
use crate::source::Source;

const DYLIB_LIMIT_BYTES: u64 = 16 << 20;

/// Nothing unwinds, and the tables for it would bring the dylib's only writable data.
const LINKER_SCRIPT: &str = "SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .data.DW.ref.* .comment) }
} INSERT AFTER .text;";

impl Build<'_> {
    /// Compiles the glue, and links it with the tenant's library and the SDK.
    pub fn link(&self, source: &Source, glue: &Glue) -> Result<Vec<u8>, Error> {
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
}
