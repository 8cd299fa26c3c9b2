//! Tenon's trusted build tool: one Rust file in, an audited dylib out.
//!
//! ```no_run
//! use tenon_sandbox_compiler::{Compiler, default_cache_dir};
//!
//! let compiler = Compiler::new(default_cache_dir()?);
//! let artifact = compiler.build("bank.rs", &std::fs::read_to_string("bank.rs")?)?;
//! println!("{} functions in {} bytes", artifact.functions.len(), artifact.dylib.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Step | Module | What it does |
//! | --- | --- | --- |
//! | 1 | `gate` | refuses what reaches the host, and finds the functions |
//! | 2 | `build` | compiles the file, unsafe code forbidden, against only what `offer` lists |
//! | 3 | `glue` | adds the trusted code that speaks the ABI; `build` links the two |
//! | 4 | `audit` | holds the linked file's segments, symbols and instructions to lists |
//!
//! Every step runs at low `priority`, and `confine` shuts `rustc` and the linker in.
//! The machine needs `rustc` and a linker: no cargo, no checkout and no network.

mod audit;
mod build;
mod cache;
mod canary;
mod confine;
mod diagnostic;
mod error;
mod gate;
mod glue;
mod kit;
mod link;
mod messages;
mod offer;
mod offered;
mod priority;
mod process;
mod source;
mod sys;
mod toolchain;

use std::path::{self, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::build::Build;
pub use crate::cache::default_cache_dir;
pub use crate::error::Error;
#[doc(hidden)]
pub use crate::gate::gate_only;
use crate::kit::Kit;
use crate::offer::Extent;
use crate::source::Source;

/// The longest source that an extension may have.
pub const SOURCE_LIMIT_BYTES: usize = 1 << 20;

/// The longest name of a function that a client can call.
pub const FUNCTION_NAME_BYTES: usize = 64;

/// Builds extensions with the `rustc` on `PATH`. Any number of threads may share one.
#[derive(Debug)]
pub struct Compiler {
    cache_dir: PathBuf,
    /// One for each [`Extent`].
    kits: [Mutex<Option<Arc<Kit>>>; 2],
}

/// A built extension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    /// The shared library. On one toolchain, a file name and a source always give the same bytes.
    pub dylib: Vec<u8>,
    /// What a client can call, in the order of the dylib's manifest.
    pub functions: Vec<Function>,
    /// Rendered warnings, or nothing.
    pub warnings: String,
}

/// A function that a client can call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Its name, with no `r#`.
    pub name: String,
    /// Its parameters after `db`, and its result: `(key: &[u8]) -> Option<ReadBuf>`.
    pub signature: String,
    /// The first line of its documentation, or nothing.
    pub doc: String,
}

impl Compiler {
    /// A compiler that keeps its files in `cache_dir`. It touches nothing until it is used.
    ///
    /// What the folder holds is linked into every extension, so no other user may be able to write
    /// to it. Processes of one user may share it.
    pub fn new(cache_dir: impl Into<PathBuf>) -> Self {
        let cache_dir = cache_dir.into();
        Self {
            cache_dir: path::absolute(&cache_dir).unwrap_or(cache_dir),
            kits: Default::default(),
        }
    }

    /// Finds the toolchain and builds the SDK with it, unless the cache holds that already.
    ///
    /// [`build`](Self::build) does this itself; calling it early makes the first build quick. A
    /// failure is not remembered, and a toolchain that has been replaced is found anew.
    pub fn prepare(&self) -> Result<(), Error> {
        priority::in_background(|| self.kit(Extent::Plain).map(drop))
    }

    /// Builds one Rust file. The last part of `file_name` names it in diagnostics and panics.
    pub fn build(&self, file_name: &str, source: &str) -> Result<Artifact, Error> {
        priority::in_background(|| {
            let admitted = gate::check(Source::new(file_name, source)?)?;
            let plain = self.kit(Extent::Plain)?;
            let kit = if admitted.outline.extent == Extent::Plain {
                plain
            } else {
                self.kit(Extent::Typed)?
            };
            Build::new(&kit)?.run(admitted)
        })
    }

    fn kit(&self, extent: Extent) -> Result<Arc<Kit>, Error> {
        let mut known = self.kits[extent as usize].lock();
        match known.as_ref().filter(|kit| kit.is_intact()) {
            Some(kit) => Ok(Arc::clone(kit)),
            None => Ok(Arc::clone(known.insert(Arc::new(Kit::open(&self.cache_dir, extent)?)))),
        }
    }
}
