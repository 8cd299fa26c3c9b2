//! The gate holds on a second toolchain, and no source can stall it.

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tenon_sandbox_compiler::{Error, SOURCE_LIMIT_BYTES, gate_only};

use crate::{HEAD, in_crate};

#[test]
#[ignore = "needs the second Rust that scripts/install-peers installs"]
fn a_second_rustc_refuses_and_builds_the_same_files() {
    let version = |rustc: &Path| {
        let output = Command::new(rustc).arg("-V").output();
        output.expect("no second Rust; run scripts/install-peers").stdout
    };
    let second = in_crate("../target/peers-rust/bin");
    assert_ne!(version(&second.join("rustc")), version("rustc".as_ref()));

    let path = env::var_os("PATH").unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["refusals::", "builds::"])
        .env("PATH", env::join_paths([second].into_iter().chain(env::split_paths(&path))).unwrap())
        .env_remove("UPDATE_EXPECT")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && said.contains("matches_its_snapshot ... ok"), "{said}");
}

/// Sources of about `bytes`, each made of what a careless pass would read over and over.
fn costly_sources(bytes: usize) -> Vec<(&'static str, String)> {
    let fill = |step: &str| step.repeat(bytes / step.len());
    let half = |step: &str| step.repeat(bytes / 2 / step.len());
    let nest = |open: &str, inner: String, close: &str, depth: usize| {
        format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
    };
    let body = |code: String| format!("fn f() {{ {code} }}");
    vec![
        ("nested macros", body(nest("vec![", fill("1, "), "]", 100))),
        ("nested modules", nest("mod é {", fill("fn é() {} "), "}", 100)),
        (
            "nested attributes",
            format!("#[{}] fn f() {{}}", nest("cfg_attr(a, ", fill("cold, "), ")", 100)),
        ),
        ("nested results", nest("fn f<T>() -> [u8; {", fill("1; "), "}] {}", 50)),
        ("a long name over many items", format!("mod {} {{ {} }}", half("a"), half("fn f() {} "))),
        ("a long name over many imports", format!("use core::{}::{{{}}};", half("a"), half("b,"))),
        ("placeholders", body(format!("format!(\"{}\")", fill("{:{")))),
        ("derives", fill("#[derive(Clone)] struct É; ")),
        ("type parameters", fill("fn f<A, B>(_: impl Fn(A) -> B) {} ")),
        ("callable functions", fill("pub async fn é(_: &Db, é: &str) -> É {} ")),
        ("refusals on one line", fill("type É = fn(); ")),
        ("a reserved word", body(fill(&format!("{}1;", "become ".repeat(2000))))),
    ]
}

#[test]
fn the_gates_time_grows_only_with_the_size_of_the_source() {
    const FACTOR: u32 = 16;
    let time = |source: &str| {
        let start = Instant::now();
        match gate_only(&format!("{HEAD}{source}")) {
            Ok(()) => {}
            Err(Error::Refused(text)) => assert!(!text.contains("a bug in Tenon"), "{text}"),
            Err(other) => panic!("{other}"),
        }
        start.elapsed()
    };
    let bytes = SOURCE_LIMIT_BYTES / 4;
    let pairs = costly_sources(bytes / FACTOR as usize).into_iter().zip(costly_sources(bytes));
    for ((what, small), (_, large)) in pairs {
        // Quadratic time would take `FACTOR` times the linear; the slack is for a busy machine.
        let (small, large) = (time(&small), time(&large));
        let allowed = small * FACTOR * 5 + Duration::from_secs(1);
        assert!(large < allowed, "{what}: {small:?}, then {large:?}");
    }
}
