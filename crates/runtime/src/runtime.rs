//! What all tenants' extensions share: the compiler, the loaded libraries and the limits.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use tenon_protocol::Error;
use tenon_sandbox_compiler::Compiler;
use tenon_store::engine::Commons;

use crate::error::build_error;
use crate::extensions::Named;
use crate::library::{Code, Libraries, Library};

/// The memory of all extensions' logs, and the part of what is free that one tenant's may have.
const LOG_MEMORY_BYTES: u64 = 64 << 20;
const LOG_PERCENT: u64 = 5;

/// Past any of these, the extensions that were loaded first are unloaded. A library takes two or
/// three mappings, and a process gets 65,530.
const MOST_LIBRARIES: usize = 12_288;
const MOST_LIBRARY_BYTES: usize = 1 << 30;
const MOST_LOADED_EXTENSIONS: usize = 1 << 18;

/// What a tenant's extensions may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A call's time on a core. The default is 1 s.
    pub cpu_time: Duration,
    /// A call's heap, reads, writes and reply together. The default is 128 MiB.
    pub memory_bytes: usize,
    /// How many extensions there may be. The default is 256.
    pub extensions: usize,
    /// What all calls together may log in a second. The default is 1 MiB.
    pub log_bytes_per_sec: u64,
}

impl Limits {
    /// The defaults.
    pub const DEFAULT: Self = Self {
        cpu_time: Duration::from_secs(1),
        memory_bytes: 128 << 20,
        extensions: 256,
        log_bytes_per_sec: 1 << 20,
    };
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Builds and loads extensions, with two threads that last as long as it does. Clones share it.
#[derive(Clone)]
pub struct Runtime {
    shared: Arc<Shared>,
    pub(crate) limits: Limits,
    /// What each source has been built into, if that is to be remembered.
    built: Option<Arc<Mutex<HashMap<Digest, Built>>>>,
}

/// Names a source: the hash of its file's name and text.
pub type Digest = [u8; 32];

type Built = Arc<OnceLock<Result<Code, Error>>>;

struct Shared {
    compiler: Compiler,
    libraries: Arc<Libraries>,
    /// In the order of their loading. Some may have gone since.
    loaded: Mutex<VecDeque<Named>>,
    loader: Background,
    rebuilder: Background,
    log_memory: Arc<Commons>,
}

impl Runtime {
    /// A runtime that builds in the user's cache folder.
    pub fn new() -> Result<Self, Error> {
        tenon_sandbox_compiler::default_cache_dir().map(Self::in_folder).map_err(build_error)
    }

    /// A runtime that builds in `folder`, which no other user may be able to write to.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        let (folder, loader) = (folder.into(), Background::start("loader"));
        let shared = Shared {
            compiler: Compiler::new(&folder),
            libraries: Libraries::new(folder, loader.clone()),
            loaded: Mutex::default(),
            loader,
            rebuilder: Background::start("rebuilder"),
            log_memory: Commons::new(LOG_MEMORY_BYTES, LOG_PERCENT),
        };
        Self { shared: Arc::new(shared), limits: Limits::DEFAULT, built: None }
    }

    /// The same runtime, with other limits for the [`Extensions`](crate::Extensions) made from it.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The same runtime, which builds a source once for any number of stores, and so never forgets
    /// one. For tests.
    #[must_use]
    pub fn remembering_builds(self) -> Self {
        Self { built: Some(Arc::default()), ..self }
    }

    /// Finds `rustc` and builds the SDK, which the first push would otherwise wait for.
    pub fn prepare(&self) -> Result<(), Error> {
        self.shared.compiler.prepare().map_err(build_error)
    }

    /// How many libraries are loaded.
    pub fn loaded_libraries(&self) -> usize {
        self.shared.libraries.size().0
    }

    pub(crate) fn build(
        &self,
        digest: Digest,
        file_name: &str,
        source: &str,
    ) -> Result<(Arc<Library>, Code), Error> {
        let build = || {
            let artifact = self.shared.compiler.build(file_name, source).map_err(build_error)?;
            Ok(Code::new(file_name, source, artifact))
        };
        let built =
            self.built.as_ref().map(|built| built.lock().entry(digest).or_default().clone());
        let code = built.map_or_else(build, |built| built.get_or_init(build).clone())?;
        Ok((self.load(digest, &code)?, code))
    }

    pub(crate) fn load(&self, digest: Digest, code: &Code) -> Result<Arc<Library>, Error> {
        self.shared.libraries.load(digest, code)
    }

    pub(crate) fn note_loaded(&self, extension: Named) {
        self.shared.loaded.lock().push_back(extension);
    }

    /// The next extension to unload, if any must be.
    pub(crate) fn oldest_if_crowded(&self) -> Option<Named> {
        let ((count, bytes), mut loaded) =
            (self.shared.libraries.size(), self.shared.loaded.lock());
        let is_crowded = count > MOST_LIBRARIES
            || bytes > MOST_LIBRARY_BYTES
            || loaded.len() > MOST_LOADED_EXTENSIONS;
        // The newest stays, or its caller would ask for it again and again.
        (is_crowded && loaded.len() > 1).then(|| loaded.pop_front())?
    }

    pub(crate) fn loader(&self) -> &Background {
        &self.shared.loader
    }

    pub(crate) fn rebuilder(&self) -> &Background {
        &self.shared.rebuilder
    }

    pub(crate) fn log_memory(&self) -> &Arc<Commons> {
        &self.shared.log_memory
    }
}

pub fn digest(file_name: &str, source: &str) -> Digest {
    Sha256::new().chain_update(Sha256::digest(file_name)).chain_update(source).finalize().into()
}

/// A thread that does jobs in order. It has at most one for each waiting call and each library.
#[derive(Clone)]
pub struct Background(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Background {
    fn start(name: &str) -> Self {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = thread::Builder::new().name(name.to_owned());
        thread
            .spawn(move || jobs.into_iter().for_each(|job| job()))
            .expect("cannot start a thread");
        Self(sender)
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).expect("the thread lasts as long as its handles");
    }
}
