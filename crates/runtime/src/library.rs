//! A built extension, loaded. Only this module knows that it is a dylib.
#![allow(unsafe_code)]

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_protocol::control::FunctionInfo;
use tenon_protocol::{Error, ErrorKind};
use tenon_sandbox_compiler::Artifact;
use tenon_sdk::abi::{self, Manifest};

/// Dropping it unloads the code, so whoever uses an entry point holds the library.
pub struct Library {
    pub functions: Vec<(FunctionInfo, abi::Function)>,
    pub warnings: String,
    _dylib: libloading::Library,
}

impl Library {
    /// Loads what the compiler has just built and audited, by way of a file in `folder`.
    pub fn load(artifact: Artifact, folder: &Path) -> Result<Self, Error> {
        Self::try_load(artifact, folder).map_err(|cause| {
            let message = format!(
                "the built extension cannot be loaded ({cause}); the server's build folder must be writable and allow execution"
            );
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    fn try_load(artifact: Artifact, folder: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        // The loader takes a path that it has seen for the library that it saw there.
        static LOADS: AtomicU64 = AtomicU64::new(0);
        let prefix = format!("extension-{}-", LOADS.fetch_add(1, Ordering::Relaxed));
        let mut file =
            tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(folder)?;
        file.write_all(&artifact.dylib)?;

        // SAFETY: the trusted compiler built it: it has no constructors, and this symbol is a
        // manifest, which starts with its version in every version.
        let (dylib, entries) = unsafe {
            let dylib = libloading::Library::new(file.path())?;
            let manifest = *dylib.get::<*const Manifest>(abi::MANIFEST_SYMBOL)?;
            if manifest.cast::<u32>().read() != abi::VERSION {
                return Err("it is for another version of the ABI".into());
            }
            (dylib, std::slice::from_raw_parts((*manifest).functions, (*manifest).function_count))
        };
        assert_eq!(entries.len(), artifact.functions.len(), "the glue lists every function");
        let infos = artifact.functions.into_iter();
        let infos =
            infos.map(|it| FunctionInfo { name: it.name, signature: it.signature, doc: it.doc });
        let functions = infos.zip(entries.iter().copied()).collect();
        Ok(Self { functions, warnings: artifact.warnings, _dylib: dylib })
    }
}
