//! The cache folder: where it is by default, and the scratch folders that builds get inside it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use etcetera::BaseStrategy;
use rustix::process::geteuid;
use tempfile::TempDir;

use crate::Error;
use crate::error::missing;

const SCRATCH_PREFIX: &str = "build-";

/// A scratch folder this old belongs to a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Makes and returns a cache folder that only this user can write to.
///
/// It is `tenon` in the user's cache folder. Where there is none, or another user could tamper with
/// it, it is `tenon-UID` in the temporary folder, held to the same test.
pub fn default_cache_dir() -> Result<PathBuf, Error> {
    let in_home = etcetera::choose_base_strategy().map(|dirs| dirs.cache_dir().join("tenon"));
    let in_temp = env::temp_dir().join(format!("tenon-{}", geteuid().as_raw()));
    in_home.into_iter().chain([in_temp]).find_map(|folder| claim(&folder)).ok_or_else(|| {
        missing("no folder is private to this user", "set XDG_CACHE_HOME to one that is")
    })
}

/// The real path of `folder`, if no other user can write in it or swap it for another.
fn claim(folder: &Path) -> Option<PathBuf> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let user = geteuid().as_raw();
    create_private(folder).ok()?;
    let real = folder.canonicalize().ok()?;
    let (entry, own) = (folder.symlink_metadata().ok()?, real.metadata().ok()?);
    let is_private = entry.uid() == user && own.uid() == user && own.mode() & OTHERS_WRITE == 0;
    let is_fixed = real.ancestors().skip(1).all(|parent| {
        parent.metadata().is_ok_and(|it| {
            [0, user].contains(&it.uid())
                && (it.mode() & OTHERS_WRITE == 0 || it.mode() & STICKY != 0)
        })
    });
    (is_private && is_fixed).then_some(real)
}

/// Makes `folder` and its missing parents, closed to other users.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A private folder for one build, removed when it is dropped.
pub(crate) fn scratch(cache_dir: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(SCRATCH_PREFIX).permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.tempdir_in(cache_dir)
}

/// Removes the scratch folders that killed processes left behind.
pub(crate) fn sweep(cache_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cache_dir)?.flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let is_scratch = entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX);
        if is_scratch && age.is_some_and(|age| age > ABANDONED_AFTER) {
            // Another process may be sweeping too.
            _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_that_others_can_write_in_or_swap_is_not_claimed() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("tenon");
        let chmod = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
        chmod(root.path(), 0o755).unwrap();
        assert_eq!(claim(&folder), Some(folder.canonicalize().unwrap()));

        chmod(&folder, 0o1777).unwrap();
        assert_eq!(claim(&folder), None);

        chmod(&folder, 0o700).unwrap();
        chmod(root.path(), 0o777).unwrap();
        assert_eq!(claim(&folder), None);
    }
}
