//! The segments of a dylib: one of data and one of code, as `layout.ld` arranges them.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{Fault, malformed, require};

const PAGE_BYTES: u64 = 4096;

/// What the loader maps.
pub(super) struct Image<'a> {
    pub data: Segment<'a>,
    pub code: Segment<'a>,
    /// Where the program headers lie, which the loader reads from memory.
    pub headers: Range<u64>,
    /// Where the dynamic table starts.
    pub dynamic: u64,
    /// The pages that the loader makes read-only once it has relocated them.
    relro: Range<u64>,
    /// The pages of the data, with any that the loader adds and zeroes.
    data_pages: Range<u64>,
}

/// Bytes of the file, and where they are mapped.
pub(super) struct Segment<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Fault> {
        let header = FileHeader64::<LE>::parse(file).map_err(|_| malformed("header"))?;
        let is_ours = header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64;
        require(is_ours && header.e_type(LE) == elf::ET_DYN, "it is not an x86-64 library")?;
        let all = header.program_headers(LE, file).map_err(|_| malformed("list of segments"))?;
        all.iter().try_for_each(check_kind)?;

        let only = |what: &str, is_it: &dyn Fn(&ProgramHeader64<LE>) -> bool| match Vec::from_iter(
            all.iter().filter(|it| is_it(it)),
        )[..]
        {
            [one] => Ok(one),
            _ => Err(format!("it does not have exactly one {what}")),
        };
        let is_load = |it: &ProgramHeader64<LE>| it.p_type(LE) == elf::PT_LOAD;
        let code = only("segment of code", &|it| is_load(it) && has(it, elf::PF_X))?;
        let data = only("segment of data", &|it| is_load(it) && !has(it, elf::PF_X))?;
        let dynamic = only("dynamic table", &|it| it.p_type(LE) == elf::PT_DYNAMIC)?;
        let relro = only("RELRO header", &|it| it.p_type(LE) == elf::PT_GNU_RELRO)?;
        // Without one, the loader makes every stack of the process executable.
        only("stack header", &|it| it.p_type(LE) == elf::PT_GNU_STACK)?;

        let (data_pages, code_pages, relro) = (span(data)?, span(code)?, span(relro)?);
        let data_pages = data_pages.start..data_pages.end.next_multiple_of(PAGE_BYTES);
        require(data.p_vaddr(LE) == 0 && data.p_offset(LE) == 0, "its data does not come first")?;
        require(data_pages.end <= code_pages.start, "its data and its code overlap")?;
        // Whole pages are mapped, so anything that shared one with the code could be run.
        let edges = [code_pages.start, code_pages.end, code.p_offset(LE)];
        let is_whole = edges.iter().all(|edge| edge.is_multiple_of(PAGE_BYTES));
        require(
            is_whole && code.p_filesz(LE) == code.p_memsz(LE),
            "its code does not fill whole pages",
        )?;

        let round_down = |address| address - address % PAGE_BYTES;
        Ok(Self {
            data: Segment::read(data, file)?,
            code: Segment::read(code, file)?,
            headers: 0..header.e_phoff(LE) + size_of_val(all) as u64,
            dynamic: dynamic.p_vaddr(LE),
            relro: round_down(relro.start)..round_down(relro.end),
            data_pages,
        })
    }

    /// Writable data would be state, shared by calls and by all tenants who push the same source.
    pub fn check_nothing_stays_writable(&self) -> Result<(), Fault> {
        require(self.relro == self.data_pages, "it has writable data")
    }
}

impl<'a> Segment<'a> {
    fn read(header: &ProgramHeader64<LE>, file: &'a [u8]) -> Result<Self, Fault> {
        let bytes = header.data(LE, file).ok().filter(|it| it.len() as u64 <= header.p_memsz(LE));
        Ok(Self { address: header.p_vaddr(LE), bytes: bytes.ok_or_else(|| malformed("segment"))? })
    }

    /// The bytes from `address` to the end, if it lies in this segment.
    pub fn starting_at(&self, address: u64) -> Option<&'a [u8]> {
        self.bytes.get(usize::try_from(address.checked_sub(self.address)?).ok()?..)
    }

    /// Whether `len` bytes at `address` lie in this segment.
    pub fn holds(&self, address: u64, len: usize) -> bool {
        self.starting_at(address).is_some_and(|rest| rest.len() >= len)
    }
}

fn check_kind(header: &ProgramHeader64<LE>) -> Result<(), Fault> {
    match header.p_type(LE) {
        elf::PT_LOAD => require(
            !(has(header, elf::PF_W) && has(header, elf::PF_X)),
            "it has a segment that is both writable and executable",
        ),
        elf::PT_GNU_STACK => require(!has(header, elf::PF_X), "it asks for an executable stack"),
        elf::PT_DYNAMIC | elf::PT_GNU_RELRO => Ok(()),
        elf::PT_TLS => Err("it has thread-locals".into()),
        other => Err(format!("it has a segment of type {other:#x}")),
    }
}

fn has(header: &ProgramHeader64<LE>, flag: elf::ProgramFlags) -> bool {
    header.p_flags(LE).0 & flag.0 != 0
}

/// The addresses that a header covers. They are small, so no sum of them overflows.
fn span(header: &ProgramHeader64<LE>) -> Result<Range<u64>, Fault> {
    let (start, len) = (header.p_vaddr(LE), header.p_memsz(LE));
    require(start.max(len) <= u32::MAX.into(), "it is too large")?;
    Ok(start..start + len)
}
