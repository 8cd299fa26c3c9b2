//! What all tenants' extensions share: the compiler, the loaded libraries and the limits.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use tenon_protocol::Error;
use tenon_sandbox_compiler::Compiler;

use crate::error::build_error;
use crate::library::{Code, Library};

/// What one call may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Its time on a core, checked at its yield points. The default is 1 s.
    pub cpu_time: Duration,
    /// Its heap, reads, writes and reply together. The default is 128 MiB.
    pub memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { cpu_time: Duration::from_secs(1), memory_bytes: 128 << 20 }
    }
}

/// Builds and loads extensions. Clones share it.
#[derive(Clone)]
pub struct Runtime {
    shared: Arc<Shared>,
    pub(crate) limits: Limits,
}

/// Names a source: the hash of its file's name and text.
pub type Digest = [u8; 32];

/// The library of one source, if it is loaded. It is locked while that source is being built.
type Slot = Arc<Mutex<Weak<Library>>>;

struct Shared {
    compiler: Compiler,
    folder: PathBuf,
    /// Tenants who push the same source share its library.
    libraries: DashMap<Digest, Slot>,
}

impl Runtime {
    /// A runtime that builds in the user's cache folder.
    pub fn new() -> Result<Self, Error> {
        tenon_sandbox_compiler::default_cache_dir().map(Self::in_folder).map_err(build_error)
    }

    /// A runtime that builds in `folder`, which no other user may be able to write to.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let shared = Shared { compiler: Compiler::new(&folder), folder, libraries: DashMap::new() };
        Self { shared: Arc::new(shared), limits: Limits::default() }
    }

    /// The same runtime, with other limits for the [`Extensions`](crate::Extensions) made from it.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Finds `rustc` and builds the SDK, which the first push would otherwise wait for.
    pub fn prepare(&self) -> Result<(), Error> {
        self.shared.compiler.prepare().map_err(build_error)
    }

    /// How many libraries are loaded.
    pub fn loaded_libraries(&self) -> usize {
        self.shared.libraries.iter().filter(|slot| is_loaded(slot)).count()
    }

    /// The library of a source, which `load` makes unless it is loaded already.
    pub(crate) fn library(
        &self,
        digest: Digest,
        load: impl FnOnce() -> Result<Library, Error>,
    ) -> Result<Arc<Library>, Error> {
        let libraries = &self.shared.libraries;
        let slot = libraries.entry(digest).or_default().clone();
        let mut slot = slot.lock();
        if let Some(library) = slot.upgrade() {
            return Ok(library);
        }
        libraries.retain(|_, other| Arc::strong_count(other) > 1 || is_loaded(other));
        let library = Arc::new(load()?);
        *slot = Arc::downgrade(&library);
        Ok(library)
    }

    pub(crate) fn build(&self, file_name: &str, source: &str) -> Result<Library, Error> {
        let artifact = self.shared.compiler.build(file_name, source).map_err(build_error)?;
        self.load(Code::new(file_name, source, artifact))
    }

    pub(crate) fn load(&self, code: Code) -> Result<Library, Error> {
        Library::load(code, &self.shared.folder)
    }
}

pub fn digest(file_name: &str, source: &str) -> Digest {
    Sha256::new().chain_update(Sha256::digest(file_name)).chain_update(source).finalize().into()
}

fn is_loaded(slot: &Slot) -> bool {
    slot.try_lock().is_some_and(|library| library.strong_count() > 0)
}
