//! The kit: all that extensions are compiled against, built once a toolchain and kept in the cache.
//!
//! ```text
//! kit-HASH/
//!   lib/rustlib/HOST/lib/   a sysroot of links to `core`, `alloc` and `compiler_builtins`; no `std`
//!   sdk/                    the real SDK, which only the glue may name
//!   facades/                the crates that an extension may name
//!   ready                   written last, once the canaries have been refused
//! ```

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::diagnostic::clip;
use crate::offer::{OFFERS, Offer, STD};
use crate::process::Budget;
use crate::toolchain::{Toolchain, missing};
use crate::{Error, cache, canary};

const SYSROOT_CRATES: [&str; 4] =
    ["core", "alloc", "compiler_builtins", "rustc_std_workspace_core"];

/// The flags of every crate in a dylib.
const FLAGS: [&str; 5] = [
    "--edition=2024",
    "-Copt-level=3",
    "-Cpanic=abort",
    "-Coverflow-checks=on",
    "-Ccodegen-units=1",
];

/// The flags of a library. It holds only bitcode: machine code is made once, when all is linked.
pub(crate) const LIBRARY_FLAGS: [&str; 2] = ["--crate-type=rlib", "-Clinker-plugin-lto"];

/// A toolchain, and the folder of what was built with it.
#[derive(Debug)]
pub(crate) struct Kit {
    pub toolchain: Toolchain,
    pub cache_dir: PathBuf,
    dir: PathBuf,
    /// The toolchain's own files that the sysroot links to.
    libraries: Vec<PathBuf>,
}

impl Kit {
    /// Finds the toolchain, and builds its kit unless another thread or process has.
    pub fn open(cache_dir: &Path) -> Result<Self, Error> {
        canary::try_gate()?;
        let toolchain = Toolchain::find()?;
        let libraries = libraries(&toolchain)?;
        cache::create_private(cache_dir)?;
        let cache_dir = cache_dir.canonicalize()?;
        cache::sweep(&cache_dir)?;
        let dir = cache_dir.join(format!("kit-{}", fingerprint(&toolchain)));
        let kit = Self { toolchain, cache_dir, dir, libraries };

        let lock = File::create(kit.dir.with_extension("lock"))?;
        lock.lock()?;
        if !kit.is_intact() {
            kit.assemble()?;
            canary::try_toolchain(&kit)?;
            File::create(kit.dir.join("ready"))?;
        }
        Ok(kit)
    }

    /// Whether the kit is whole, and its toolchain is still installed.
    pub fn is_intact(&self) -> bool {
        let own =
            facades().map(|offer| self.facade(offer)).chain([self.sdk(), self.dir.join("ready")]);
        own.chain(self.libraries.iter().cloned()).all(|file| file.exists())
    }

    /// A `rustc` that works in `folder`, and can name no crate but those of our sysroot.
    pub fn rustc(&self, folder: &Path) -> Command {
        let mut rustc = self.toolchain.command(folder);
        rustc.args(FLAGS).arg("--sysroot").arg(&self.dir);
        rustc.arg(joined("--remap-path-prefix=", folder, "="));
        for crates in ["sdk", "facades"] {
            rustc.arg(joined("-Ldependency=", &self.dir.join(crates), ""));
        }
        rustc
    }

    /// The flag that lets a crate name the real SDK.
    pub fn sdk_flag(&self) -> OsString {
        joined("--extern=tenon_sdk=", &self.sdk(), "")
    }

    /// The flags that let a crate name the facades.
    pub fn facade_flags(&self) -> impl Iterator<Item = OsString> {
        facades().map(|it| joined(&format!("--extern={}=", it.name), &self.facade(it), ""))
    }

    /// Takes this machine's paths out of a tool's message.
    pub fn scrub(&self, text: &str) -> String {
        let folders = [&self.dir, &self.cache_dir, &self.toolchain.sysroot.join("lib")];
        folders.iter().fold(text.into(), |text, it| text.replace(&format!("{}/", it.display()), ""))
    }

    fn sdk(&self) -> PathBuf {
        self.dir.join("sdk/libtenon_sdk.rlib")
    }

    fn facade(&self, offer: &Offer) -> PathBuf {
        self.dir.join(format!("facades/lib{}.rlib", offer.name))
    }

    fn assemble(&self) -> Result<(), Error> {
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir)?;
        }
        let sysroot = self.dir.join(&self.toolchain.library_dir);
        for folder in [&sysroot, &self.dir.join("sdk"), &self.dir.join("facades")] {
            cache::create_private(folder)?;
        }
        for library in &self.libraries {
            symlink(library, sysroot.join(library.file_name().unwrap_or_default()))?;
        }
        let scratch = cache::scratch(&self.cache_dir)?;
        let sources = scratch.path().join("tenon_sdk");
        fs::create_dir(&sources)?;
        for (name, text) in tenon_sdk::SOURCE {
            fs::write(sources.join(name), text)?;
        }
        let mut rustc = self.rustc(scratch.path());
        rustc.args(["--crate-name=tenon_sdk", &format!("tenon_sdk/{}", tenon_sdk::SOURCE[0].0)]);
        self.compile(rustc, &self.sdk())?;
        for offer in facades() {
            let file = format!("{}.rs", offer.name);
            fs::write(scratch.path().join(&file), offer.facade())?;
            let mut rustc = self.rustc(scratch.path());
            rustc.args([&file, "-Cmetadata=facade"]).arg(self.sdk_flag());
            self.compile(rustc, &self.facade(offer))?;
        }
        Ok(())
    }

    fn compile(&self, mut rustc: Command, library: &Path) -> Result<(), Error> {
        rustc.args(LIBRARY_FLAGS).args(["--cap-lints=allow", "-o"]).arg(library);
        let finished = Budget::starting_now().run(rustc)?;
        if !finished.succeeded {
            return Err(unfit(&self.scrub(&finished.output)));
        }
        Ok(File::open(library)?.sync_all()?)
    }
}

/// The error for a toolchain that fails on code of our own, saying `said`.
pub(crate) fn unfit(said: &str) -> Error {
    let remedy = format!("install a current stable Rust. It said:\n{}", clip(said));
    missing("this toolchain cannot build the SDK", &remedy)
}

fn facades() -> impl Iterator<Item = &'static Offer> {
    OFFERS.iter().chain([&STD])
}

fn libraries(toolchain: &Toolchain) -> Result<Vec<PathBuf>, Error> {
    let entries =
        fs::read_dir(toolchain.sysroot.join(&toolchain.library_dir)).into_iter().flatten();
    let is_wanted = |name: &str| {
        let stem = name.strip_prefix("lib").and_then(|rest| rest.split_once('-'));
        stem.is_some_and(|(stem, _)| SYSROOT_CRATES.contains(&stem))
    };
    let wanted = entries.flatten().filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let libraries: Vec<_> = wanted.map(|entry| entry.path()).collect();
    if libraries.is_empty() {
        return Err(missing(
            "`rustc` has no standard library",
            "run `rustup component add rust-std`",
        ));
    }
    Ok(libraries)
}

/// A hash of all that a kit is made from and was tested with.
fn fingerprint(toolchain: &Toolchain) -> String {
    let facades: Vec<_> = facades().map(Offer::facade).collect();
    let (version, sysroot) = (&toolchain.version, &toolchain.sysroot);
    let inputs =
        (version, sysroot, tenon_sdk::SOURCE, facades, FLAGS, LIBRARY_FLAGS, canary::CANARIES);
    hex::encode(&Sha256::digest(format!("{inputs:?}"))[..16])
}

fn joined(before: &str, path: &Path, after: &str) -> OsString {
    [before.as_ref(), path.as_os_str(), after.as_ref()].into_iter().collect()
}
