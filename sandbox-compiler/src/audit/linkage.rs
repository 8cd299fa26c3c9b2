//! What a dylib imports and exports, and what the loader writes into it.

use std::ffi::CStr;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use tenon_sdk::abi::MANIFEST_SYMBOL;

use super::dynamic::Tables;
use super::image::Image;
use super::{Fault, malformed, require};

/// What compiled code expects of the C library. Each touches only the memory that it is given.
const IMPORTS: [&str; 6] = ["bcmp", "memcmp", "memcpy", "memmove", "memset", "strlen"];

/// Holds imports to the list, and exports to the manifest.
pub(super) fn check_symbols(image: &Image, tables: &Tables) -> Result<(), Fault> {
    let mut has_manifest = false;
    // The first symbol of every table is null.
    for symbol in tables.symbols.iter().skip(1) {
        let name = tables.names.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
        let name = CStr::from_bytes_until_nul(name).map_err(|_| malformed("symbol table"))?;
        let name = name.to_string_lossy();
        require(symbol.st_type() != elf::STT_GNU_IFUNC, "it has an indirect function")?;
        match (&*name, is_import(symbol)) {
            (name, true) if IMPORTS.contains(&name) => {}
            (name, true) => return Err(format!("it imports `{name}`")),
            (MANIFEST_SYMBOL, false) => {
                let is_data = symbol.st_type() == elf::STT_OBJECT
                    && symbol.st_shndx.get(LE) != elf::SHN_ABS
                    && image.data.holds(symbol.st_value.get(LE), 1);
                require(is_data, "its manifest is not data")?;
                has_manifest = true;
            }
            (name, false) => return Err(format!("it exports `{name}`")),
        }
    }
    require(has_manifest, "it exports no manifest")
}

/// Holds relocations to storing an address in the data. Returns those stored of the dylib's own.
pub(super) fn check_relocations(image: &Image, tables: &Tables) -> Result<Vec<u64>, Fault> {
    let mut pointers = Vec::new();
    for relocation in &tables.relocations {
        let addend = relocation.r_addend.get(LE) as u64;
        match relocation.r_type(LE, false) {
            elf::R_X86_64_RELATIVE => pointers.push(addend),
            elf::R_X86_64_64 | elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => {
                // With an addend, a listed import could stand for any function of the C library.
                let index = relocation.r_sym(LE, false) as usize;
                let is_plain = (1..tables.symbols.len()).contains(&index) && addend == 0;
                require(is_plain, "it takes an address that is not a listed symbol's")?;
            }
            elf::R_X86_64_IRELATIVE => return Err("it has an indirect function".into()),
            elf::R_X86_64_DTPMOD64
            | elf::R_X86_64_DTPOFF64
            | elf::R_X86_64_TPOFF64
            | elf::R_X86_64_TLSDESC => return Err("it has thread-locals".into()),
            other => return Err(format!("it has a relocation of type {}", other.0)),
        }
        let place = relocation.r_offset.get(LE);
        require(image.data.holds(place, size_of::<u64>()), "it relocates outside its data")?;
        // The loader would go on with tables other than those that were audited.
        require(!tables.extent.contains(&place), "it relocates the loader's own tables")?;
    }
    Ok(pointers)
}

/// The loader takes a symbol that has a value as defined, even if it is in no section.
fn is_import(symbol: &Sym64<LE>) -> bool {
    symbol.st_shndx.get(LE) == elf::SHN_UNDEF && symbol.st_value.get(LE) == 0
}
