//! The server's folder: one server at a time, readable by its user alone.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use tempfile::TempPath;
use tenon_protocol::Url;
use tenon_protocol::control::Token;

use crate::StartError;

/// The store's folder, inside the data folder.
pub const STORE_FOLDER: &str = "store";

/// Making a file of this name in the data folder has the server replace the operator's token.
pub const TOKEN_WISH_FILE: &str = "replace-admin-token";

/// A file of one line: the name and version of its format, and what it says.
#[derive(Clone, Copy)]
pub struct Note {
    pub name: &'static str,
    pub format: &'static str,
}

/// A node's folder has the id of its cluster.
const CLUSTER: Note = Note { name: "cluster", format: "tenon-cluster 1 " };

/// Whether a server is running on the data folder at `path`.
pub fn is_served(path: &Path) -> io::Result<bool> {
    match File::open(path)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Clones share the lock.
#[derive(Clone)]
pub struct DataFolder {
    pub path: PathBuf,
    /// The folder itself, locked.
    handle: Arc<File>,
    /// How the URL files name the server: as `HOST:PORT`, and whether with TLS.
    pub endpoint: (String, bool),
}

impl DataFolder {
    pub fn open(given: &Path) -> Result<Self, StartError> {
        let failed = |cause| StartError::Folder(given.to_owned(), cause);
        let path = std::path::absolute(given).map_err(failed)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(failed)?;
        let lock = File::open(&path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {
                let folder = Self { path, handle: Arc::new(lock), endpoint: Default::default() };
                // It was meant for an earlier server, and nobody waits for the answer.
                folder.take_wish_for_token();
                Ok(folder)
            }
            Err(TryLockError::WouldBlock) => Err(StartError::FolderInUse(given.to_owned())),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    /// Where the SDK and extensions are built if the user has no cache folder.
    pub fn builds(&self) -> PathBuf {
        self.path.join("builds")
    }

    pub fn url(&self, name: &str, token: Token) -> Url {
        let (address, is_tls) = self.endpoint.clone();
        Url { name: name.to_owned(), token, address, is_tls, is_udp: false }
    }

    /// What `NAME.url` holds, unless it is missing or no URL.
    pub fn read_url(&self, name: &str) -> Option<Url> {
        fs::read_to_string(self.url_path(name)).ok()?.parse().ok()
    }

    /// Writes the next `NAME.url` beside the present one, with mode 0600.
    pub fn draft_url(&self, url: &Url) -> io::Result<Draft<'_>> {
        self.draft(self.url_path(&url.name), url)
    }

    /// The id of the cluster that the folder has joined.
    pub fn cluster_id(&self) -> Result<Option<String>, StartError> {
        self.read_note(CLUSTER)
    }

    /// From then on, the folder serves that cluster only.
    pub fn note_cluster(&self, id: &str) -> Result<(), StartError> {
        self.write_note(CLUSTER, id)
    }

    pub fn read_note<T: FromStr>(&self, note: Note) -> Result<Option<T>, StartError> {
        let unknown = || {
            io::Error::other(format!("its file {:?} is damaged, or of a later release", note.name))
        };
        let parse = |line: String| line.trim().strip_prefix(note.format)?.parse().ok();
        let said = match fs::read_to_string(self.path.join(note.name)) {
            Ok(line) => parse(line).ok_or_else(unknown),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => Err(cause),
        };
        said.map(Some).map_err(|cause| StartError::Folder(self.path.clone(), cause))
    }

    pub fn write_note(&self, note: Note, said: impl Display) -> Result<(), StartError> {
        let draft = self.draft(self.path.join(note.name), format_args!("{}{said}", note.format));
        draft.and_then(Draft::publish).map_err(|cause| StartError::Folder(self.path.clone(), cause))
    }

    pub fn remove_note(&self, note: Note) {
        _ = fs::remove_file(self.path.join(note.name));
    }

    fn draft(&self, target: PathBuf, line: impl Display) -> io::Result<Draft<'_>> {
        let mut name = target.clone().into_os_string();
        name.push(".new");
        let draft = TempPath::try_from_path(name)?;
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{line}")?;
        file.sync_all()?;
        Ok(Draft { folder: self, draft, target })
    }

    /// Whether [`TOKEN_WISH_FILE`] was there. It is removed.
    pub fn take_wish_for_token(&self) -> bool {
        fs::remove_file(self.path.join(TOKEN_WISH_FILE)).is_ok()
    }

    fn url_path(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.url"))
    }
}

/// A file that is written but not yet in place. Dropping it removes it.
pub struct Draft<'a> {
    folder: &'a DataFolder,
    draft: TempPath,
    target: PathBuf,
}

impl Draft<'_> {
    /// A reader, also after a crash, sees the old file or the new.
    pub fn publish(self) -> io::Result<()> {
        self.draft.persist(self.target)?;
        self.folder.handle.sync_all()
    }
}
