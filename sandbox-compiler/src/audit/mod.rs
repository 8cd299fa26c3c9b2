//! Reads a linked dylib as the loader will, and refuses all that a list does not allow.
//!
//! The loader goes by program headers and the dynamic table, so no section header is read.

mod code;
mod dynamic;
mod image;
mod linkage;
#[cfg(test)]
mod tests;

use self::dynamic::Tables;
use self::image::Image;
use crate::diagnostic::Diagnostic;

/// What is wrong with a dylib, as a clause: "it imports `getpid`".
type Fault = String;

/// Refuses a dylib that could keep state, or reach the host other than through the ABI.
pub(crate) fn check(dylib: &[u8]) -> Result<(), Diagnostic> {
    inspect(dylib).map_err(|fault| {
        let title = format!("the built extension failed its audit: {fault}");
        let help = "no file that passes the gate should fail here; report it as a bug in Tenon";
        Diagnostic { title, ..Diagnostic::default() }.help(help)
    })
}

fn inspect(dylib: &[u8]) -> Result<(), Fault> {
    let image = Image::parse(dylib)?;
    let tables = Tables::parse(&image)?;
    linkage::check_symbols(&image, &tables)?;
    let pointers = linkage::check_relocations(&image, &tables)?;
    image.check_nothing_stays_writable()?;
    code::check(&image.code, &pointers)
}

fn require(holds: bool, otherwise: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn malformed(part: &str) -> Fault {
    format!("its {part} is malformed")
}
