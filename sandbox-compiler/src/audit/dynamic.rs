//! The dynamic table: what a dylib asks of the loader, and where its symbols and relocations are.

use std::collections::BTreeMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, Rela64, Sym64};
use object::pod::{self, Pod};
use object::read::elf::{Dyn, GnuHashTable};

use super::image::Image;
use super::{Fault, malformed, require};

/// The tables that the loader reads.
pub(super) struct Tables<'a> {
    pub symbols: &'a [Sym64<LE>],
    pub names: &'a [u8],
    pub relocations: Vec<&'a Rela64<LE>>,
    /// From the start of the dylib to the end of the last table.
    pub extent: Range<u64>,
}

/// Finds tables in the data, and remembers how far they reach.
struct Reader<'a, 'b> {
    image: &'b Image<'a>,
    end: u64,
}

impl<'a> Tables<'a> {
    pub fn parse(image: &Image<'a>) -> Result<Self, Fault> {
        let mut reader = Reader { image, end: image.headers.end };
        let entries = reader.entries()?;
        let value = |tag| entries.get(&tag).copied();
        let needed = |tag| value(tag).ok_or_else(|| malformed("dynamic table"));

        let mut relocations: Vec<&Rela64<LE>> = Vec::new();
        for (start, len) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            if let Some(start) = value(start) {
                relocations.extend(reader.table::<Rela64<LE>>(start, needed(len)?)?);
            }
        }
        // The loader takes this many to be relative without looking.
        let mut relative = relocations.iter().take(value(elf::DT_RELACOUNT).unwrap_or(0) as usize);
        if !relative.all(|it| it.r_type(LE, false) == elf::R_X86_64_RELATIVE) {
            return Err(malformed("count of relocations"));
        }
        // Binding later would write to data that is read-only by then.
        let binds_now = value(elf::DT_FLAGS_1).is_some_and(|flags| flags != 0);
        require(binds_now, "it binds its imports lazily")?;

        let symbol_bytes =
            reader.symbol_count(needed(elf::DT_GNU_HASH)?)? * size_of::<Sym64<LE>>() as u64;
        let symbols = reader.table(needed(elf::DT_SYMTAB)?, symbol_bytes)?;
        let names = reader.table(needed(elf::DT_STRTAB)?, needed(elf::DT_STRSZ)?)?;
        Ok(Self { symbols, names, relocations, extent: 0..reader.end })
    }
}

impl<'a> Reader<'a, '_> {
    /// The dynamic table's entries. The loader reads up to a null one, whatever size is declared.
    fn entries(&mut self) -> Result<BTreeMap<DynamicTag, u64>, Fault> {
        const ENTRY_BYTES: u64 = size_of::<Dyn64<LE>>() as u64;
        let (mut entries, mut address) = (BTreeMap::new(), self.image.dynamic);
        loop {
            let entry = self.table::<Dyn64<LE>>(address, ENTRY_BYTES)?[0];
            let (tag, value) = (entry.d_tag(LE), entry.d_val(LE));
            if tag == elf::DT_NULL {
                return Ok(entries);
            }
            check_entry(tag, value)?;
            require(entries.insert(tag, value).is_none(), "it repeats a dynamic entry")?;
            address += ENTRY_BYTES;
        }
    }

    /// How many symbols a look-up in the hash table at `address` can reach.
    fn symbol_count(&mut self, address: u64) -> Result<u64, Fault> {
        let bytes = self.image.data.starting_at(address).unwrap_or_default();
        let table = GnuHashTable::<FileHeader64<LE>>::parse(LE, bytes);
        let table = table.map_err(|_| malformed("hash table"))?;
        // A table with no exports has no chain to give the count.
        Ok(table.symbol_table_length(LE).unwrap_or(table.symbol_base()).into())
    }

    fn table<T: Pod>(&mut self, address: u64, len: u64) -> Result<&'a [T], Fault> {
        let bytes = self.image.data.starting_at(address).and_then(|it| it.get(..len as usize));
        let table = bytes.and_then(|bytes| pod::slice_from_all_bytes(bytes).ok());
        let table = table.ok_or("a table of the loader's lies outside its data")?;
        self.end = self.end.max(address + len);
        Ok(table)
    }
}

fn check_entry(tag: DynamicTag, value: u64) -> Result<(), Fault> {
    let exactly = |expected: u64| require(value == expected, &malformed("dynamic table"));
    let only_flag =
        |flag: u64| require(value & !flag == 0, &format!("it sets loader flags {value:#x}"));
    match tag {
        elf::DT_SYMTAB | elf::DT_STRTAB | elf::DT_STRSZ | elf::DT_GNU_HASH => Ok(()),
        elf::DT_RELA | elf::DT_RELASZ | elf::DT_RELACOUNT => Ok(()),
        elf::DT_JMPREL | elf::DT_PLTRELSZ | elf::DT_PLTGOT | elf::DT_BIND_NOW => Ok(()),
        elf::DT_SYMENT => exactly(size_of::<Sym64<LE>>() as u64),
        elf::DT_RELAENT => exactly(size_of::<Rela64<LE>>() as u64),
        elf::DT_PLTREL => exactly(elf::DT_RELA.0 as u64),
        elf::DT_FLAGS if value & elf::DF_TEXTREL.0 != 0 => Err("it relocates its code".into()),
        elf::DT_TEXTREL => Err("it relocates its code".into()),
        elf::DT_FLAGS => only_flag(elf::DF_BIND_NOW.0),
        elf::DT_FLAGS_1 => only_flag(elf::DF_1_NOW.0),
        elf::DT_INIT | elf::DT_INIT_ARRAY | elf::DT_PREINIT_ARRAY => {
            Err("it has a constructor".into())
        }
        elf::DT_FINI | elf::DT_FINI_ARRAY => Err("it has a destructor".into()),
        elf::DT_NEEDED => Err("it needs another library".into()),
        elf::DT_RPATH | elf::DT_RUNPATH => Err("it has a run path".into()),
        other => Err(format!("it has a dynamic entry of type {other:#x}")),
    }
}
