//! A node's copies of other stores, each in `replicas/<store id>/` of its data folder.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_cluster::{Shelf, StoreId};
use tenon_store::engine::{Disk, open_disk};

use crate::STORE_FOLDER;

const FOLDER: &str = "replicas";

pub struct Replicas(PathBuf);

impl Replicas {
    pub fn in_folder(data: &Path) -> Self {
        Self(data.join(FOLDER))
    }

    /// Makes the node's own store, which is closed, one of them. It goes when nobody needs it.
    pub fn take_in_own(&self, store: StoreId) -> io::Result<()> {
        let own = self.0.with_file_name(STORE_FOLDER);
        if !tenon_store::exists(&own) {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        self.remove(store)?;
        fs::rename(own, self.path(store))
    }

    fn path(&self, store: StoreId) -> PathBuf {
        self.0.join(store.to_string())
    }
}

impl Shelf for Replicas {
    fn list(&self) -> Vec<StoreId> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let id = |entry: fs::DirEntry| u64::from_str_radix(entry.file_name().to_str()?, 16).ok();
        entries.filter_map(id).map(StoreId).collect()
    }

    fn open(&self, store: StoreId) -> tenon_store::Result<Arc<dyn Disk>> {
        open_disk(&self.path(store))
    }

    fn remove(&self, store: StoreId) -> io::Result<()> {
        match fs::remove_dir_all(self.path(store)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}
