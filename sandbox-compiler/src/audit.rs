//! Reads a linked dylib, and holds what it imports and exports to a list.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectKind, ObjectSymbol};
use tenon_sdk::abi::MANIFEST_SYMBOL;

use crate::diagnostic::Diagnostic;

/// What compiled code expects of the C library. Each touches only the memory that it is given.
const IMPORTS: [&str; 6] = ["bcmp", "memcmp", "memcpy", "memmove", "memset", "strlen"];

/// Refuses a dylib that could reach the host other than through the ABI.
pub(crate) fn check(dylib: &[u8]) -> Result<(), Diagnostic> {
    inspect(dylib).map_err(|fault| {
        let title = format!("the built extension failed its audit: {fault}");
        Diagnostic { title, ..Diagnostic::default() }
    })
}

fn inspect(dylib: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    let file = ElfFile64::<Endianness>::parse(dylib)?;
    if file.kind() != ObjectKind::Dynamic {
        return Err("it is not a shared library".into());
    }
    let mut has_manifest = false;
    for symbol in file.dynamic_symbols().filter(|symbol| !symbol.is_local()) {
        match (symbol.name()?, symbol.is_undefined()) {
            (name, true) if IMPORTS.contains(&name) => {}
            (name, true) => return Err(format!("it imports `{name}`").into()),
            (MANIFEST_SYMBOL, false) => has_manifest = true,
            (name, false) => return Err(format!("it exports `{name}`").into()),
        }
    }
    if has_manifest { Ok(()) } else { Err("it exports no manifest".into()) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::toolchain::Toolchain;

    /// Audits a library that never met the gate or the glue.
    fn fault_in(items: &str) -> Option<String> {
        let (toolchain, folder) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
        let head =
            "#![no_std] #[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }";
        fs::write(folder.path().join("raw.rs"), format!("{head} {items}")).unwrap();
        let mut rustc = toolchain.command(folder.path());
        rustc.args(["raw.rs", "--crate-type=cdylib", "-Cpanic=abort", "-Clto", "-O"]);
        toolchain.linker.configure(&mut rustc);
        assert!(rustc.status().unwrap().success());
        inspect(&fs::read(folder.path().join("libraw.so")).unwrap()).err().map(|it| it.to_string())
    }

    #[test]
    fn only_the_manifest_and_listed_imports_pass() {
        let manifest = "#[no_mangle] static tenon_extension: u32 = 1;";
        assert_eq!(fault_in(manifest), None);
        assert_eq!(fault_in("").unwrap(), "it exports no manifest");

        let exporter = format!("{manifest} #[no_mangle] extern \"C\" fn more() {{}}");
        assert_eq!(fault_in(&exporter).unwrap(), "it exports `more`");

        let importer = "extern \"C\" { fn getpid(); }
            #[no_mangle] static tenon_extension: unsafe extern \"C\" fn() = getpid;";
        assert_eq!(fault_in(importer).unwrap(), "it imports `getpid`");
    }

    #[test]
    fn a_file_that_is_no_library_is_refused() {
        assert!(check(b"\x7fELF, cut short").is_err());
    }
}
