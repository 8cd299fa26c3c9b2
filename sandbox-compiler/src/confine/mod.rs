//! Starts a process that can reach nothing but its working folder and the files it is allowed.
//!
//! Linux confines threads, and a child inherits from the thread that starts it. So a short-lived
//! thread confines itself, starts the child and ends. Nothing runs between `fork` and `exec`, which
//! keeps `vfork`, and no thread of the server stays in the child's Landlock domain.

mod calls;
mod files;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

pub(crate) use self::files::would_show;
use crate::error::missing;
use crate::priority::on_own_thread;
use crate::{Error, sys};

/// A command carries each path that it may read as a variable whose name starts with this. The
/// child never sees them.
const READABLE: &str = "TENON_READABLE_";

/// Lets `command` read and run these files, and all that is in these folders.
pub(crate) fn allow_reading(command: &mut Command, paths: impl IntoIterator<Item: AsRef<Path>>) {
    for path in paths {
        command.env(format!("{READABLE}{}", command.get_envs().len()), path.as_ref());
    }
}

/// Starts `command` confined, with no variables but those set on it. If the kernel lacks any part
/// of the confinement, nothing is started.
pub(crate) fn spawn(command: &mut Command) -> Result<Child, Error> {
    let scratch = command.get_current_dir().expect("a confined command has a folder").to_owned();
    let readable = seal_environment(command);
    // The command is only borrowed: its pipes must be closed in the table that the process shares.
    on_own_thread("tenon-confine", || {
        sys::withhold_descriptors().map_err(|cause| unable("`close_range`", cause))?;
        files::restrict(&readable, &scratch)?;
        drop_capabilities()?;
        calls::restrict().map_err(|cause| unable("seccomp", cause))?;
        Ok(command.spawn()?)
    })
}

/// Stops `command` from inheriting our environment, and takes out the paths that it may read.
fn seal_environment(command: &mut Command) -> Vec<PathBuf> {
    let set =
        command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
    let (readable, variables): (Vec<_>, _) =
        set.partition(|(name, _)| name.as_encoded_bytes().starts_with(READABLE.as_bytes()));
    command.env_clear().envs(variables);
    readable.into_iter().map(|(_, path)| path.into()).collect()
}

/// With `no_new_privs`, which Landlock and seccomp both set, not even root regains any on `exec`.
fn drop_capabilities() -> Result<(), Error> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(|cause| unable("`capset`", cause))
}

/// The error for a kernel that refuses `part` of the confinement.
fn unable(part: &str, cause: impl Display) -> Error {
    missing(
        &format!("the kernel cannot confine a build, since {part} is not available ({cause})"),
        "use Linux 5.19 or later with Landlock and seccomp enabled, and have any container allow them",
    )
}
