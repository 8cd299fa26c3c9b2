//! Finds the machine's `rustc`, its libraries and a linker, or says how to get them.

use std::path::{self, Path, PathBuf};
use std::process::Command;

pub(crate) use crate::error::missing;
use crate::error::missing_and_logged;
use crate::process::Budget;
use crate::{Error, confine};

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
    /// The programs, and the folders of libraries, that a build must be able to read.
    pub files: Vec<PathBuf>,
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
        let library_dir = host_dir.join("lib");
        let files = files(&rustc, &sysroot.join(&library_dir), linker.program());
        let tuning =
            run(&rustc, &[SKIP_SLOW_PASS, "--print", "sysroot"]).ok().and(Some(SKIP_SLOW_PASS));
        Ok(Self { rustc, sysroot, library_dir, linker, version, files, tuning })
    }

    /// A `rustc` that works in `folder`, and may read the toolchain.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.rustc);
        // -1 makes a nightly compiler refuse unstable features, as a stable one does.
        command.env("RUSTC_BOOTSTRAP", "-1").env("TMPDIR", ".").current_dir(folder);
        command.args(self.tuning);
        confine::allow_reading(&mut command, &self.files);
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

    fn program(&self) -> &Path {
        let (Self::Lld(program) | Self::Gnu(program)) = self;
        program
    }

    /// Has `rustc` link with this.
    pub fn configure(&self, rustc: &mut Command) {
        let flavor = match self {
            Self::Lld(_) => "ld.lld",
            Self::Gnu(_) => "ld",
        };
        rustc.arg(format!("-Clinker={}", self.program().display()));
        rustc.arg(format!("-Clinker-flavor={flavor}"));
    }
}

/// The programs, and the `lib` folder of each installation that they or the standard library come
/// from. An installation's root is left out: it may be `/usr/local`, with a server's data in it.
fn files(rustc: &Path, standard_library: &Path, linker: &Path) -> Vec<PathBuf> {
    let mut files = vec![rustc.to_owned(), linker.to_owned()];
    // Each part, with how far below its installation's root it lies.
    for (part, depth) in [(rustc, 2), (linker, 2), (standard_library, 4)] {
        let Ok(real) = part.canonicalize() else { continue };
        let Some(root) = real.ancestors().nth(depth) else { continue };
        files.extend(["lib", "lib64", "bin/rustc"].map(|name| root.join(name)));
    }
    files.retain(|file| file.exists());
    files.sort();
    files.dedup();
    files
}

fn find_program(name: &str) -> Option<PathBuf> {
    path::absolute(which::which(name).ok()?).ok()
}

fn ask(rustc: &Path, arguments: &[&str]) -> Result<String, Error> {
    run(rustc, arguments).map_err(|said| {
        let remedy = format!("run `rustup default stable`, or {INSTALL}");
        missing_and_logged("`rustc` does not run", &remedy, &said)
    })
}

/// What `rustc` printed, as an error if it failed.
fn run(rustc: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(rustc);
    // At the root, no project's `rust-toolchain.toml` sways rustup.
    command.args(arguments).current_dir("/").env("RUSTUP_AUTO_INSTALL", "0");
    match Budget::starting_now().run_unconfined(command) {
        Ok(finished) if finished.succeeded => Ok(finished.output),
        Ok(finished) => Err(finished.output),
        Err(Error::Io(error)) => Err(error.to_string()),
        Err(_) => Err("it hung or crashed".into()),
    }
}

fn numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}
