//! A built extension, loaded. Only this module knows that it is a dylib.
#![allow(unsafe_code)]

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use tenon_protocol::control::FunctionInfo;
use tenon_protocol::{Error, ErrorKind};
use tenon_sandbox_compiler::Artifact;
use tenon_sdk::abi::{self, Manifest};

/// A source and what it was built into: all that loading it again needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Code {
    pub file_name: String,
    pub source: String,
    pub abi_version: u32,
    pub functions: Vec<FunctionInfo>,
    pub warnings: String,
    dylib: Vec<u8>,
}

impl Code {
    pub fn new(file_name: &str, source: &str, artifact: Artifact) -> Self {
        let Artifact { dylib, functions, warnings } = artifact;
        let functions = (functions.into_iter())
            .map(|it| FunctionInfo { name: it.name, signature: it.signature, doc: it.doc })
            .collect();
        let (file_name, source) = (file_name.to_owned(), source.to_owned());
        Self { file_name, source, abi_version: abi::VERSION, functions, warnings, dylib }
    }
}

/// Dropping it unloads the code, so whoever uses an entry point holds the library.
pub struct Library {
    pub code: Code,
    /// In the order of the code's functions.
    pub entries: Vec<abi::Function>,
    _dylib: libloading::Library,
}

impl Library {
    /// Loads what the compiler has built and audited, by way of a file in `folder`.
    pub fn load(code: Code, folder: &Path) -> Result<Self, Error> {
        Self::try_load(code, folder).map_err(|cause| {
            let message = format!(
                "the built extension cannot be loaded ({cause}); the server's build folder must be writable and allow execution"
            );
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    fn try_load(code: Code, folder: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        // The loader takes a path that it has seen for the library that it saw there.
        static LOADS: AtomicU64 = AtomicU64::new(0);
        let prefix = format!("extension-{}-", LOADS.fetch_add(1, Ordering::Relaxed));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file =
            tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(folder)?;
        file.write_all(&code.dylib)?;

        // SAFETY: the trusted compiler built it, and no tenant can write to the space in which it
        // was saved: it has no constructors, and this symbol is a manifest, which starts with its
        // version in every version.
        let (dylib, entries) = unsafe {
            let dylib = libloading::Library::new(file.path())?;
            let manifest = *dylib.get::<*const Manifest>(abi::MANIFEST_SYMBOL)?;
            if manifest.cast::<u32>().read() != abi::VERSION {
                return Err("it is for another version of the ABI".into());
            }
            (dylib, std::slice::from_raw_parts((*manifest).functions, (*manifest).function_count))
        };
        assert_eq!(entries.len(), code.functions.len(), "the glue lists every function");
        Ok(Self { code, entries: entries.to_vec(), _dylib: dylib })
    }
}
