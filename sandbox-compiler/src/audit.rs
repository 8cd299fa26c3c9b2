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
