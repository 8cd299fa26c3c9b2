//! Finds the machine's `rustc`, its libraries and a linker, or says how to get them.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use crate::Error;
use crate::diagnostic::clip;
use crate::process::Budget;

const OLDEST_RUSTC: &str = env!("CARGO_PKG_RUST_VERSION");

const INSTALL: &str = "install Rust from https://rustup.rs and put `rustc` on Tenon's PATH";

/// Turns off an LLVM pass whose time explodes on a chain of slices split one from another. With
/// it on, a function of 16 parameters takes over 10 s to build.
const SKIP_SLOW_PASS: &str = "-Cllvm-args=-enable-constraint-elimination=false";

/// The real programs, behind any proxy, so that they run with no environment.
#[derive(Debug)]
pub(crate) struct Toolchain {
    pub rustc: PathBuf,
    /// What `rustc -vV` prints.
    pub version: String,
    pub sysroot: PathBuf,
    /// Where a sysroot keeps the host's libraries, from its root.
    pub library_dir: PathBuf,
    pub linker: Linker,
    /// [`SKIP_SLOW_PASS`], if this compiler knows it: LLVM's options are not stable.
    tuning: Option<&'static str>,
}

/// A linker that is run directly. An extension needs no C runtime, and so no C compiler.
#[derive(Debug)]
pub(crate) enum Linker {
    Lld(PathBuf),
    Gnu(PathBuf),
}

impl Toolchain {
    pub fn find() -> Result<Self, Error> {
        let on_path =
            find_program("rustc").ok_or_else(|| missing("`rustc` was not found", INSTALL))?;
        let printed = ask(&on_path, &["--print", "sysroot"])?;
        // A proxy may print notes of its own first.
        let sysroot = PathBuf::from(printed.lines().last().unwrap_or_default());
        let rustc = Some(sysroot.join("bin/rustc")).filter(|it| it.is_file()).unwrap_or(on_path);
        let version = ask(&rustc, &["-vV"])?;
        let field =
            |name| version.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("unknown");
        let release = field("release: ");
        if numbers(release) < numbers(OLDEST_RUSTC) {
            let cause = format!("rustc {release} is older than {OLDEST_RUSTC}");
            return Err(missing(&cause, "run `rustup update`, or install a newer Rust"));
        }
        let host_dir = Path::new("lib/rustlib").join(field("host: "));
        let linker = Linker::find(&sysroot.join(&host_dir))?;
        let tuning =
            ask(&rustc, &[SKIP_SLOW_PASS, "--print", "sysroot"]).ok().and(Some(SKIP_SLOW_PASS));
        Ok(Self { rustc, sysroot, library_dir: host_dir.join("lib"), linker, version, tuning })
    }

    /// A `rustc` that works in `folder` and sees no environment of ours.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.rustc);
        // -1 makes a nightly compiler refuse unstable features, as a stable one does.
        command.env_clear().env("RUSTC_BOOTSTRAP", "-1").env("TMPDIR", folder).current_dir(folder);
        command.args(self.tuning);
        command
    }
}

impl Linker {
    fn find(host_dir: &Path) -> Result<Self, Error> {
        let bundled = Some(host_dir.join("bin/rust-lld")).filter(|it| it.is_file());
        let lld = bundled.or_else(|| find_program("ld.lld")).map(Self::Lld);
        lld.or_else(|| find_program("ld").map(Self::Gnu)).ok_or_else(|| {
            missing("no linker was found", "install binutils or lld, and put it on Tenon's PATH")
        })
    }

    /// Has `rustc` link with this. A process gets some 65,000 mappings, so a dylib's code shares
    /// one with its constants.
    pub fn configure(&self, rustc: &mut Command) {
        let (program, flavor, one_segment) = match self {
            Self::Lld(program) => (program, "ld.lld", "--no-rosegment"),
            Self::Gnu(program) => (program, "ld", "-znoseparate-code"),
        };
        rustc.arg(format!("-Clinker={}", program.display()));
        rustc.args([format!("-Clinker-flavor={flavor}"), format!("-Clink-arg={one_segment}")]);
    }
}

/// The error for a machine that cannot build extensions.
pub(crate) fn missing(cause: &str, remedy: &str) -> Error {
    Error::Toolchain(format!("cannot build extensions: {cause}; {remedy}"))
}

fn find_program(name: &str) -> Option<PathBuf> {
    path::absolute(which::which(name).ok()?).ok()
}

fn ask(rustc: &Path, arguments: &[&str]) -> Result<String, Error> {
    let mut command = Command::new(rustc);
    // At the root, no project's `rust-toolchain.toml` sways rustup.
    command.args(arguments).current_dir("/").env("RUSTUP_AUTO_INSTALL", "0");
    let said = match Budget::starting_now().run(command) {
        Ok(finished) if finished.succeeded => return Ok(finished.output),
        Ok(finished) => finished.output,
        Err(Error::Io(error)) => error.to_string(),
        Err(_) => "it hung or crashed".into(),
    };
    let words = said.lines().next().unwrap_or_default().split(' ');
    let said: Vec<_> = words.map(|word| if word.contains('/') { "..." } else { word }).collect();
    let remedy = format!("run `rustup default stable`, or {INSTALL}");
    Err(missing(&format!("`rustc` does not run ({})", clip(&said.join(" "))), &remedy))
}

fn numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}
