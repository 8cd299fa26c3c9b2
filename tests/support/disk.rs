//! What a folder takes of the disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The disk space in use: holes are not, nor is a file that goes while it is counted.
pub fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}
