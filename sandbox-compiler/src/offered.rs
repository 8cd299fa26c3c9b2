//! Builds serde, postcard, zerocopy and what they need into a kit, from source that we embed.
//!
//! No build script is run. What each would do for a current `rustc` on x86-64 is written here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, thread};

use crate::kit::{Kit, LIBRARY_FLAGS, compile, joined};
use crate::{Error, cache, confine, priority};

pub(crate) struct Crate {
    pub name: &'static str,
    pub version: &'static str,
    edition: &'static str,
    is_macro: bool,
    /// Whether it runs inside `rustc`, and so has `std`.
    is_for_host: bool,
    features: &'static [&'static str],
    /// Each under its name here, with its position in [`CRATES`].
    needs: &'static [(&'static str, usize)],
    files: &'static [(&'static str, &'static str)],
}

/// Each comes after those that it needs.
pub(crate) static CRATES: &[Crate] = include!(concat!(env!("OUT_DIR"), "/offered.rs"));

const SETTINGS: [(&str, &str); 5] = [
    ("proc_macro2", "wrap_proc_macro"),
    ("proc_macro2", "proc_macro_span_location"),
    ("serde", "if_docsrs_then_no_serde_core"),
    ("serde_json", "fast_arithmetic=\"64\""),
    ("zerocopy", "no_zerocopy_allocator_api_1_100_0"),
];

/// What `std` links to. `rustc` has them all loaded when it loads a macro, so empty archives stand
/// in for them, and the machine needs no C toolchain.
const SYSTEM_LIBRARIES: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];

/// The flag that lets a crate name one of these.
pub(crate) fn flag(kit: &Kit, name: &str) -> std::ffi::OsString {
    let found = CRATES.iter().find(|it| it.name == name).expect("it is on offer");
    joined(&format!("--extern={name}="), &found.library(kit), "")
}

/// Builds each as soon as those that it needs are built.
pub(crate) fn build_all(kit: &Kit) -> Result<(), Error> {
    let built: Vec<_> = CRATES.iter().map(|_| OnceLock::new()).collect();
    let build = |position: usize| {
        let this = &CRATES[position];
        let is_possible = this.needs.iter().all(|(_, needed)| *built[*needed].wait());
        let outcome =
            if is_possible { priority::in_background(|| this.build(kit)) } else { Ok(()) };
        _ = built[position].set(is_possible && outcome.is_ok());
        outcome
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CRATES.len()).map(|position| scope.spawn(move || build(position))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a build does not panic"))
    })
}

impl Crate {
    fn library(&self, kit: &Kit) -> PathBuf {
        let (Self { name, version, .. }, kind) = (self, if self.is_macro { "so" } else { "rlib" });
        kit.dir.join(format!("sdk/lib{name}-{version}.{kind}"))
    }

    fn build(&self, kit: &Kit) -> Result<(), Error> {
        let Self { name, version, edition, .. } = self;
        let scratch = cache::scratch(&kit.cache_dir)?;
        let sources = scratch.path().join(name);
        for (file, text) in self.files {
            let path = sources.join(file);
            fs::create_dir_all(path.parent().unwrap_or(&sources))?;
            fs::write(path, text)?;
        }
        let patch = version.rsplit('.').next().unwrap_or_default();
        let mut private =
            format!("#[doc(hidden)] pub mod __private{patch} {{ pub use crate::private::*; }}");
        if *name == "serde" {
            private += &format!("use serde_core::__private{patch} as serde_core_private;");
        }
        fs::write(sources.join("private.rs"), private)?;

        let mut rustc = match self.is_for_host {
            true => self.host_rustc(kit, scratch.path())?,
            false => kit.rustc_for(scratch.path(), edition),
        };
        if !self.is_for_host {
            rustc.args(LIBRARY_FLAGS);
        }
        rustc.arg(format!("{name}/src/lib.rs"));
        rustc.args([format!("--crate-name={name}"), format!("-Cmetadata={version}")]);
        rustc
            .env("OUT_DIR", &sources)
            .env("CARGO_PKG_VERSION", version)
            .env("CARGO_PKG_VERSION_PATCH", patch);
        rustc.args(self.features.iter().map(|feature| format!("--cfg=feature=\"{feature}\"")));
        let settings = SETTINGS.iter().filter(|(owner, _)| owner == name);
        rustc.args(settings.map(|(_, setting)| format!("--cfg={setting}")));
        for (name, position) in self.needs {
            rustc.arg(joined(&format!("--extern={name}="), &CRATES[*position].library(kit), ""));
        }
        compile(rustc, scratch.path(), &self.library(kit))
    }

    /// Unoptimized: these take long to optimize, and little time to run.
    fn host_rustc(&self, kit: &Kit, folder: &Path) -> Result<Command, Error> {
        let mut rustc = kit.toolchain.command(folder);
        confine::allow_reading(&mut rustc, [&kit.dir]);
        rustc.arg(joined("-Ldependency=", &kit.dir.join("sdk"), ""));
        rustc.args([
            &format!("--edition={}", self.edition),
            "-Cdebug-assertions=off",
            "-Cembed-bitcode=no",
        ]);
        if !self.is_macro {
            rustc.arg("--crate-type=rlib");
            return Ok(rustc);
        }
        for library in SYSTEM_LIBRARIES {
            fs::write(folder.join(format!("lib{library}.a")), "!<arch>\n")?;
        }
        rustc.args([
            "--crate-type=proc-macro",
            "--extern=proc_macro",
            "-Lnative=.",
            "-Cstrip=symbols",
        ]);
        kit.toolchain.linker.configure(&mut rustc);
        Ok(rustc)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So that a build of Tenon fetches nothing more, and a client and an extension have the same serde.
    #[test]
    fn the_offered_versions_are_those_of_the_workspace() {
        let lock =
            fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock")).unwrap();
        for Crate { name, version, .. } in CRATES {
            let entry = format!("name = \"{name}\"\nversion = \"{version}\"");
            assert!(
                lock.replace('-', "_").contains(&entry),
                "{name}: copy Cargo.lock's entry to offered/lock.toml"
            );
        }
    }
}
