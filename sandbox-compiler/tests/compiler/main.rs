//! Tests of the compiler through its public API, with the machine's real `rustc`.

mod builds;
mod gate;
mod limits;
mod privacy;
mod refusals;
mod toolchains;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tenon_sandbox_compiler::{Artifact, Compiler, Error};

/// Two lines that make a file an extension.
const HEAD: &str = "use tenon_sdk::prelude::*;\npub async fn run(_: &Db) {}\n";

static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(shared_cache()));

fn shared_cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("sandbox-compiler")
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The Rust files in a folder, as name and text.
fn sources_in(folder: &str) -> Vec<(String, String)> {
    let paths = in_crate(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        (name, std::fs::read_to_string(path).unwrap())
    };
    let sources: Vec<_> =
        paths.filter(|it| it.extension() == Some("rs".as_ref())).map(read).collect();
    assert!(!sources.is_empty());
    sources
}

#[track_caller]
fn built(file_name: &str, source: &str) -> Artifact {
    COMPILER.build(file_name, source).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refusal(file_name: &str, source: &str) -> String {
    match COMPILER.build(file_name, source) {
        Err(Error::Refused(text)) => text,
        other => panic!("{file_name} was not refused: {:?}", other.map(|it| it.functions)),
    }
}

fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}
