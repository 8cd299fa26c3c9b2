//! The server's folder: one server at a time, readable by its user alone.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tenon_protocol::Url;

use crate::StartError;

pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn open(given: &Path) -> Result<Self, StartError> {
        let failed = |cause| StartError::Folder(given.to_owned(), cause);
        let path = std::path::absolute(given).map_err(failed)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(failed)?;
        let lock = File::open(&path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::FolderInUse(given.to_owned())),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    /// Where the SDK and extensions are built. All in it can be made again.
    pub fn builds(&self) -> PathBuf {
        self.path.join("builds")
    }

    /// Replaces `NAME.url`, with mode 0600, so that a reader sees the old URL or the new.
    pub fn write_url(&self, url: &Url) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.path)?;
        writeln!(file, "{url}")?;
        file.persist(self.path.join(format!("{}.url", url.name)))?;
        Ok(())
    }
}
