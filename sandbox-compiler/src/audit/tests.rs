//! Libraries that never met the gate or the glue. They are only audited, never loaded.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::FileHeader;
use object::{Object, ObjectSection, pod};

use super::*;
use crate::link::lay_out;
use crate::toolchain::Toolchain;

const HEAD: &str =
    "#![no_std] #[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }";

/// A manifest that leads to the label `entry`.
const MANIFEST: &str = r#"extern "C" { fn entry(); }
    #[no_mangle] static tenon_extension: unsafe extern "C" fn() = entry;"#;

static TOOLCHAIN: LazyLock<Toolchain> = LazyLock::new(|| Toolchain::find().unwrap());
static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| assembled("ret", &[]));

/// Builds `items` in an extension's layout, with more `flags` for the linker.
fn built(items: &str, flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("raw.rs"), format!("{HEAD} {items}")).unwrap();
    let mut rustc = TOOLCHAIN.command(folder.path());
    rustc.args(["raw.rs", "--crate-type=cdylib", "-Cpanic=abort", "-Clto", "-O", "-Awarnings"]);
    lay_out(&mut rustc, &TOOLCHAIN.linker, folder.path()).unwrap();
    rustc.args(flags.iter().map(|flag| format!("-Clink-arg={flag}")));
    assert!(rustc.status().unwrap().success(), "{items}");
    fs::read(folder.path().join("libraw.so")).unwrap()
}

/// Builds a library whose one function starts with `assembly`.
fn assembled(assembly: &str, flags: &[&str]) -> Vec<u8> {
    let text = format!(".text; .globl entry; .hidden entry; entry: {assembly}");
    built(&format!("{MANIFEST} core::arch::global_asm!({text:?});"), flags)
}

/// A sound library after `change` to its first program header of this kind.
fn with_header(kind: elf::ProgramType, change: fn(&mut ProgramHeader64<LE>)) -> Vec<u8> {
    let mut file = SOUND.clone();
    let header = *FileHeader64::<LE>::parse(&*file).unwrap();
    let (start, count) = (header.e_phoff(LE) as usize, header.e_phnum.get(LE).into());
    let all: &mut [ProgramHeader64<LE>] =
        pod::slice_from_bytes_mut(&mut file[start..], count).unwrap().0;
    change(all.iter_mut().find(|it| it.p_type.get(LE) == kind).unwrap());
    file
}

/// `file` after `change` to its last relocation.
fn with_relocation(mut file: Vec<u8>, change: impl Fn(&mut Rela64<LE>)) -> Vec<u8> {
    let parsed = object::File::parse(&*file).unwrap();
    let (start, len) = parsed.section_by_name(".rela.dyn").unwrap().file_range().unwrap();
    let last = (start + len) as usize - size_of::<Rela64<LE>>();
    change(pod::from_bytes_mut(&mut file[last..]).unwrap().0);
    file
}

#[track_caller]
fn assert_refused(file: &[u8], gist: &str) {
    let fault = inspect(file).expect_err(gist);
    assert!(fault.contains(gist), "\"{fault}\" is not about \"{gist}\"");
}

#[test]
fn only_listed_imports_and_the_manifest_pass() {
    assert_eq!(inspect(&SOUND), Ok(()));
    assert_eq!(inspect(&assembled("call memset@PLT; jmp [rip + memcmp@GOTPCREL]", &[])), Ok(()));
    assert_refused(&assembled("jmp getpid@PLT", &[]), "it imports `getpid`");
    assert_refused(&assembled(".weak getpid; jmp [rip + getpid@GOTPCREL]", &[]), "`getpid`");
    assert_refused(&built("#[no_mangle] extern \"C\" fn more() {}", &[]), "it exports `more`");
    assert_refused(&built("#[no_mangle] fn tenon_extension() {}", &[]), "manifest is not data");
    let nothing = "core::arch::global_asm!(\".section .text.kept,\\\"axR\\\"; ret\");";
    assert_refused(&built(nothing, &[]), "it exports no manifest");
}

#[test]
fn an_import_with_an_offset_is_refused() {
    let near = "lea rax, [rip + 2f]; .section .data.rel.ro; 2: .quad memset + 4096";
    assert_refused(&assembled(near, &[]), "not a listed symbol's");
}

#[test]
fn code_that_the_loader_would_run_is_refused() {
    for (array, gist) in [("init", "constructor"), ("fini", "destructor")] {
        let listed =
            format!("lea rax, [rip + 2f]; .section .{array}_array, \"aw\"; 2: .quad entry");
        assert_refused(&assembled(&listed, &[]), gist);
        assert_refused(&assembled("ret", &[&format!("-{array}=entry")]), gist);
    }
    assert_refused(
        &assembled("ret; .type entry, @gnu_indirect_function", &[]),
        "indirect function",
    );
}

#[test]
fn other_libraries_and_run_paths_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("libother.so");
    fs::write(&other, &*SOUND).unwrap();
    let needs = assembled("ret", &["--no-as-needed", other.to_str().unwrap()]);
    assert_refused(&needs, "it needs another library");
    assert_refused(&assembled("ret", &["-rpath=/nowhere"]), "it has a run path");
    assert_refused(&assembled("ret", &["--auxiliary=libother.so"]), "a dynamic entry of type");
}

#[test]
fn the_loader_may_be_asked_for_nothing_special() {
    assert_refused(&assembled("ret", &["-znodelete"]), "it sets loader flags");
    assert_refused(&assembled("ret", &["-zlazy"]), "it binds its imports lazily");
}

#[test]
fn state_is_refused() {
    for section in [".data", ".bss"] {
        let counter = format!("inc qword ptr [rip + 2f]; .section {section}; 2: .quad 0");
        assert_refused(&assembled(&counter, &[]), "it has writable data");
    }
    let short = with_header(elf::PT_GNU_RELRO, |it| it.p_memsz.set(LE, it.p_memsz.get(LE) - 1));
    assert_refused(&short, "it has writable data");
}

#[test]
fn thread_locals_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let source = "__thread int count; int tenon_extension(void) { return ++count; }";
    fs::write(folder.path().join("raw.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-Wl,--build-id=none", "-fcf-protection=none"]);
    cc.args(["-shared", "-fPIC", "-nostdlib", "raw.c", "-o", "raw.so"]).current_dir(&folder);
    assert!(cc.status().unwrap().success());
    assert_refused(&fs::read(folder.path().join("raw.so")).unwrap(), "it has thread-locals");
}

#[test]
fn nothing_but_the_code_may_be_executable() {
    let data = with_header(elf::PT_LOAD, |it| it.p_flags.set(LE, elf::ProgramFlags(7)));
    assert_refused(&data, "both writable and executable");
    let stack = with_header(elf::PT_GNU_STACK, |it| it.p_flags.set(LE, elf::ProgramFlags(7)));
    assert_refused(&stack, "it asks for an executable stack");
    let unsaid = with_header(elf::PT_GNU_STACK, |it| it.p_type.set(LE, elf::PT_NULL));
    assert_refused(&unsaid, "a segment of type");
    let more = with_header(elf::PT_GNU_STACK, |it| it.p_type.set(LE, elf::PT_LOAD));
    assert_refused(&more, "exactly one segment of data");
    let shared_page = assembled("jmp 2f; .section .more, \"ax\"; 2: ret", &[]);
    assert_refused(&shared_page, "its code does not fill whole pages");
}

#[test]
fn relocations_may_only_store_addresses_in_the_data() {
    assert_refused(&assembled("movabs rax, offset entry", &["-znotext"]), "it relocates its code");
    let importer = assembled("jmp [rip + memset@GOTPCREL]", &[]);
    let code = Image::parse(&importer).unwrap().code.address;
    for (place, gist) in [(code, "outside its data"), (0x100, "the loader's own tables")] {
        assert_refused(&with_relocation(importer.clone(), |it| it.r_offset.set(LE, place)), gist);
    }
    for (kind, gist) in
        [(elf::R_X86_64_COPY, "of type 5"), (elf::R_X86_64_TPOFF64, "thread-locals")]
    {
        let retype = |it: &mut Rela64<LE>| it.r_info = Rela64::r_info(LE, false, 1, kind);
        assert_refused(&with_relocation(importer.clone(), retype), gist);
    }
}

#[test]
fn instructions_that_reach_the_host_or_a_clock_are_refused() {
    let lines = "syscall; sysenter; int 0x80; iretq; retf; rdtsc; rdtscp; rdpid rax; rdpmc; rdpru; \
                 cpuid; rdrand rax; wrpkru; xrstor [rax]; wrfsbase rax; rdgsbase rax; \
                 clflush [rax]; in al, dx; hlt; popfq; std; ldmxcsr [rax]; sidt [rax]; \
                 lsl eax, eax; mov fs, ax; pop gs; vmcall; xbegin entry";
    for line in lines.split("; ") {
        let mnemonic = line.split(' ').next().unwrap();
        assert_refused(&assembled(line, &[]), &format!("a forbidden `{mnemonic}`"));
    }
    // A far jump, and a near one that Intel and AMD read differently.
    for bytes in [".byte 0xff, 0x28", ".byte 0x66, 0xe9, 0, 0, 0x90, 0x90"] {
        assert_refused(&assembled(bytes, &[]), "a forbidden `jmp`");
    }
    for line in ["mov rax, fs:[0]", "mov gs:[rax], rbx"] {
        assert_refused(&assembled(line, &[]), "through `fs` or `gs`");
    }
    assert_refused(&assembled(".byte 0x06", &[]), "no instruction");
}

#[test]
fn a_constant_may_spell_a_system_call_but_nothing_may_jump_into_it() {
    let spells = "mov eax, 0x050f; lea rax, [rip + 2f]; ret; .section .rodata; 2: syscall";
    assert_eq!(inspect(&assembled(spells, &[])), Ok(()));
    for way in [
        "jmp entry + 1",
        "jmp 2f; .section .rodata; 2: syscall",
        "lea rax, [rip + 2f]; .section .data.rel.ro; 2: .quad entry + 1",
    ] {
        let jumps = assembled(&format!("mov eax, 0x050f; {way}"), &[]);
        assert_refused(&jumps, "not the start of an instruction");
    }
}

#[test]
fn section_headers_hide_nothing() {
    let mut file = assembled("syscall", &[]);
    let header: &mut FileHeader64<LE> = pod::from_bytes_mut(&mut file).unwrap().0;
    header.e_shoff.set(LE, 0);
    assert_refused(&file, "a forbidden `syscall`");
}

#[test]
fn a_damaged_file_is_judged_without_a_panic() {
    let image = Image::parse(&SOUND).unwrap();
    let tables_end = Tables::parse(&image).unwrap().extent.end as usize;
    let mut refused = 0;
    for at in 0..tables_end {
        assert!(inspect(&SOUND[..at]).is_err());
        let mut file = SOUND.clone();
        file[at] = !file[at];
        refused += usize::from(inspect(&file).is_err());
    }
    assert!(refused > tables_end / 2, "{refused} of {tables_end}");
}
