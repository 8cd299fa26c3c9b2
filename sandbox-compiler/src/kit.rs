//! The kit: all that extensions are compiled against, built once a toolchain and kept in the cache.
//!
//! ```text
//! kit-HASH/
//!   lib/rustlib/HOST/lib/   a sysroot of links to `core`, `alloc` and `compiler_builtins`; no `std`
//!   sdk/                    the real SDK, which only the glue may name
//!   facades/                the crates that an extension may name
//!   ready                   written last, once the canaries have been refused
//! ```

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::error::{missing, missing_and_logged};
use crate::offer::{OFFERS, Offer, STD};
use crate::process::Budget;
use crate::toolchain::Toolchain;
use crate::{Error, cache, canary, confine};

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
        try_confinement(&toolchain, &cache_dir)?;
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
        confine::allow_reading(&mut rustc, [&self.dir]);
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

    /// Takes this machine's paths out of what `rustc` printed as JSON.
    pub fn scrub(&self, text: &str) -> String {
        let mut paths = Vec::from_iter(&self.toolchain.files);
        paths.extend([&self.dir, &self.cache_dir]);
        scrub(text, paths)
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
        compile(rustc, scratch.path(), &self.sdk())?;
        for offer in facades() {
            let file = format!("{}.rs", offer.name);
            fs::write(scratch.path().join(&file), offer.facade())?;
            let mut rustc = self.rustc(scratch.path());
            rustc.args([&file, "-Cmetadata=facade"]).arg(self.sdk_flag());
            compile(rustc, scratch.path(), &self.facade(offer))?;
        }
        Ok(())
    }
}

/// Builds a library of the kit. A build cannot write there, so it is moved in afterwards.
fn compile(mut rustc: Command, scratch: &Path, library: &Path) -> Result<(), Error> {
    let name = library.file_name().unwrap_or_default();
    rustc.args(LIBRARY_FLAGS).args(["--cap-lints=allow", "-o"]).arg(name);
    let finished = Budget::starting_now().run(rustc)?;
    if !finished.succeeded {
        return Err(unfit(&finished.output));
    }
    fs::rename(scratch.join(name), library)?;
    Ok(File::open(library)?.sync_all()?)
}

/// Checks that `rustc` runs confined, and that confinement hides the cache folder from it.
fn try_confinement(toolchain: &Toolchain, cache_dir: &Path) -> Result<(), Error> {
    if confine::would_show(&toolchain.files, cache_dir) {
        let cause = "the cache folder lies among the libraries that every build may read";
        return Err(missing(cause, "move it, or the data folder that holds it"));
    }
    let scratch = cache::scratch(cache_dir)?;
    let mut rustc = toolchain.command(scratch.path());
    rustc.arg("-V");
    let said = match Budget::starting_now().run(rustc) {
        Ok(finished) if finished.succeeded => return Ok(()),
        Ok(finished) => finished.output,
        Err(Error::Io(error)) => error.to_string(),
        Err(other) => return Err(other),
    };
    let remedy = "install Rust from https://rustup.rs as the user that runs Tenon";
    Err(missing_and_logged("`rustc` does not run when confined", remedy, &said))
}

/// The error for a toolchain that fails on code of our own, saying `said`.
pub(crate) fn unfit(said: &str) -> Error {
    missing_and_logged("this toolchain cannot build the SDK", "install a current stable Rust", said)
}

/// Takes the folders among `paths` out of `json`, and leaves only the names of the files.
fn scrub(json: &str, mut paths: Vec<&PathBuf>) -> String {
    let escaped = |part: &OsStr| {
        let quoted = serde_json::Value::from(part.to_string_lossy()).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    // A folder's own parent may be among them.
    paths.sort_by_key(|path| Reverse(path.as_os_str().len()));
    paths.iter().fold(json.into(), |json, path| {
        let whole = escaped(path.as_os_str());
        match path.file_name().filter(|_| path.is_file()) {
            Some(name) => json.replace(&whole, &escaped(name)),
            None => json.replace(&format!("{whole}/"), ""),
        }
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_scrubbed_however_json_spells_them() {
        let root = tempfile::Builder::new().prefix("ada's \"data\"").tempdir().unwrap();
        let [cache, kit, linker] = ["cache", "cache/kit", "ld"].map(|it| root.path().join(it));
        File::create(&linker).unwrap();
        let said = format!("{} cannot read {}", linker.display(), kit.join("a.rlib").display());
        let json = serde_json::to_string(&said).unwrap();
        assert_eq!(scrub(&json, vec![&cache, &kit, &linker]), r#""ld cannot read a.rlib""#);
    }
}
