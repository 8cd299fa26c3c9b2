//! The files that a build may use, enforced by Landlock.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, make_bitflags, path_beneath_rules,
};

use super::unable;
use crate::Error;

/// The first that lets `rustc` move a file between two of its folders. What later ones add to it,
/// the seccomp filter refuses too.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V6;

/// What a dynamically linked program reads. Some systems wrap `rustc` or `ld` in a shell script.
const SYSTEM: [&str; 7] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom", "/bin/sh"];

/// Holds this thread to reading `readable` and the system's libraries, and to writing plain files
/// and folders in `scratch`, none of which it can run.
pub(super) fn restrict(readable: &[PathBuf], scratch: &Path) -> Result<(), Error> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = (required.handle_access(AccessFs::from_all(OLDEST)))
        .map_err(|_| unable("Landlock", "it is off, forbidden or too old"))?;
    enforce(ruleset, readable, scratch).map_err(|cause| unable("Landlock", cause))
}

/// Whether a build that may read `readable` could read `folder`, which is a real path.
pub(crate) fn would_show(readable: &[PathBuf], folder: &Path) -> bool {
    with_system(readable).any(|path| path.canonicalize().is_ok_and(|it| folder.starts_with(it)))
}

fn enforce(ruleset: Ruleset, readable: &[PathBuf], scratch: &Path) -> Result<(), RulesetError> {
    let own = make_bitflags!(AccessFs::{
        ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
    });
    let null = make_bitflags!(AccessFs::{ReadFile | WriteFile});
    ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(with_system(readable), AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules([scratch], own))?
        .add_rules(path_beneath_rules(["/dev/null"], null))?
        .restrict_self()
        .map(drop)
}

fn with_system(readable: &[PathBuf]) -> impl Iterator<Item = &Path> {
    readable.iter().map(PathBuf::as_path).chain(SYSTEM.iter().map(Path::new))
}
