//! Makes a data folder whose store appears whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tenon_server::STORE_FOLDER;

/// Lets `fill` make a store folder at the path that it is given, and moves that into `data`.
pub fn make<T>(data: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let (store, failed) = (data.join(STORE_FOLDER), || format!("cannot write {}", data.display()));
    ensure!(!store.exists(), "{} holds a store already; name a new folder", data.display());
    let data = &std::path::absolute(data).with_context(failed)?;
    let missing = data.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(data).with_context(failed)?;
    let staging = tempfile::TempDir::with_prefix_in("unfinished-", data).with_context(failed)?;
    let staged = staging.path().join(STORE_FOLDER);

    let outcome = fill(&staged)?;
    fs::rename(staged, store).with_context(failed)?;
    let mut changed = data.ancestors().take(missing + 1);
    changed.try_for_each(|folder| File::open(folder)?.sync_all()).with_context(failed)?;
    Ok(outcome)
}
