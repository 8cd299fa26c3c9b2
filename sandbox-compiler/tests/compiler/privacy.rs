//! Nothing that a tenant gets back describes the machine.

use std::fs;
use std::process::Command;

use tenon_sandbox_compiler::{Compiler, Error};

use crate::{HEAD, built, contains, refusal, shared_cache, sources_in};

#[track_caller]
fn assert_private(shown: &[u8]) {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let cache = shared_cache().canonicalize().unwrap();
    for part in [sysroot.trim_ascii(), cache.as_os_str().as_encoded_bytes(), b"rustlib", b"kit-"] {
        assert!(!contains(shown, part), "{}", String::from_utf8_lossy(part));
    }
}

#[test]
fn errors_that_point_into_the_libraries_name_no_path_of_the_machine() {
    for (line, gist) in [
        ("pub fn f() -> Vec<u8> { [1u32].into_iter().collect() }", "/rustc/"),
        ("pub async fn f(db: &Db) { db.get(1).await; }", "tenon_sdk/"),
    ] {
        let text = refusal("a.rs", &format!("{HEAD}{line}"));
        assert!(text.contains(gist), "{text}");
        assert_private(text.as_bytes());
    }
}

#[test]
fn a_dylib_names_no_path_of_the_machine() {
    for (name, source) in sources_in("../extensions") {
        assert_private(&built(&name, &source).dylib);
    }
}

#[test]
fn a_cache_that_cannot_be_made_is_not_named() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("ada"), "").unwrap();
    let error = Compiler::new(root.path().join("ada/cache")).build("a.rs", HEAD).unwrap_err();
    assert!(matches!(error, Error::Io(_)) && !format!("{error} {error:?}").contains("ada"));
}
