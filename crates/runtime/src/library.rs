//! A built extension, loaded. Only this module knows that it is a dylib.
#![allow(unsafe_code)]

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use libloading::os::unix::{Library as Dylib, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use tenon_protocol::{Error, ErrorKind};
use tenon_sandbox_compiler::Artifact;
use tenon_sdk::abi::{self, Manifest};

use crate::runtime::{Background, Digest};

/// A source and what it was built into: all that loading it again needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Code {
    pub file_name: String,
    pub source: String,
    pub abi_version: u32,
    pub functions: Vec<Described>,
    pub warnings: String,
    dylib: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Described {
    pub name: String,
    pub signature: String,
    pub doc: String,
}

impl Code {
    pub fn new(file_name: &str, source: &str, artifact: Artifact) -> Self {
        let Artifact { dylib, functions, warnings } = artifact;
        let functions = (functions.into_iter())
            .map(|it| Described { name: it.name, signature: it.signature, doc: it.doc })
            .collect();
        let (file_name, source) = (file_name.to_owned(), source.to_owned());
        Self { file_name, source, abi_version: abi::VERSION, functions, warnings, dylib }
    }

    /// About what its record takes.
    pub fn stored_bytes(&self) -> u64 {
        let described =
            self.functions.iter().map(|it| it.name.len() + it.signature.len() + it.doc.len());
        let parts =
            [self.file_name.len(), self.source.len(), self.warnings.len(), self.dylib.len()];
        parts.into_iter().chain(described).sum::<usize>() as u64
    }
}

/// The libraries that are loaded. Tenants who push the same source share one.
pub struct Libraries {
    folder: PathBuf,
    /// Closing a library takes milliseconds when there are thousands, so no worker does it.
    closer: Background,
    by_source: Mutex<HashMap<Digest, Weak<Library>>>,
    count: AtomicUsize,
    bytes: AtomicUsize,
}

/// Dropping it unloads the code, so whoever uses an entry point holds the library.
pub struct Library {
    /// Each function's name and entry point.
    pub entries: Vec<(String, abi::Function)>,
    digest: Digest,
    bytes: usize,
    dylib: Option<Dylib>,
    libraries: Arc<Libraries>,
}

impl Libraries {
    pub fn new(folder: PathBuf, closer: Background) -> Arc<Self> {
        let (by_source, count, bytes) = Default::default();
        Arc::new(Self { folder, closer, by_source, count, bytes })
    }

    /// How many there are, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.count.load(Relaxed), self.bytes.load(Relaxed))
    }

    /// Loads what the compiler has built and audited, unless it is loaded already.
    pub fn load(self: &Arc<Self>, digest: Digest, code: &Code) -> Result<Arc<Library>, Error> {
        let mut by_source = self.by_source.lock();
        if let Some(library) = by_source.get(&digest).and_then(Weak::upgrade) {
            return Ok(library);
        }
        let (dylib, entries) = self.open(code).map_err(|cause| {
            // The cause names the host's files.
            tracing::warn!(%cause, "cannot load a library; the build folder must be writable and allow execution");
            Error::new(ErrorKind::Unavailable, "the server cannot load the built extension; its log says why")
        })?;
        let entries = code.functions.iter().map(|it| it.name.clone()).zip(entries).collect();
        let (bytes, libraries) = (code.dylib.len(), self.clone());
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        let library = Arc::new(Library { entries, digest, bytes, dylib: Some(dylib), libraries });
        by_source.insert(digest, Arc::downgrade(&library));
        Ok(library)
    }

    fn open(&self, code: &Code) -> Result<(Dylib, Vec<abi::Function>), Box<dyn std::error::Error>> {
        // The loader takes a path that it has seen for the library that it saw there.
        static LOADS: AtomicUsize = AtomicUsize::new(0);
        if code.abi_version != abi::VERSION {
            return Err("it is for another version of the ABI".into());
        }
        let prefix = format!("extension-{}-", LOADS.fetch_add(1, Relaxed));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file =
            tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(&self.folder)?;
        file.write_all(&code.dylib)?;

        // SAFETY: the trusted compiler built it, and no tenant can write to the space in which it
        // was saved: it has no constructors, and this symbol is a manifest. Imports are bound now,
        // since a call must not be stopped inside the system's loader.
        let (dylib, entries) = unsafe {
            let dylib = Dylib::open(Some(file.path()), RTLD_NOW | RTLD_LOCAL)?;
            let manifest = &**dylib.get::<*const Manifest>(abi::MANIFEST_SYMBOL)?;
            assert_eq!(manifest.version, abi::VERSION, "the glue names its version");
            let entries =
                std::slice::from_raw_parts(manifest.functions, manifest.function_count).to_vec();
            (dylib, entries)
        };
        assert_eq!(entries.len(), code.functions.len(), "the glue lists every function");
        Ok((dylib, entries))
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let (libraries, digest, dylib) = (self.libraries.clone(), self.digest, self.dylib.take());
        libraries.count.fetch_sub(1, Relaxed);
        libraries.bytes.fetch_sub(self.bytes, Relaxed);
        self.libraries.closer.run(move || {
            drop(dylib);
            let mut by_source = libraries.by_source.lock();
            if by_source.get(&digest).is_some_and(|library| library.strong_count() == 0) {
                by_source.remove(&digest);
            }
        });
    }
}
