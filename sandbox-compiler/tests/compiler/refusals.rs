//! What must be refused, and how the refusal reads. `UPDATE_EXPECT=1` rewrites the snapshots.

use expect_test::expect_file;

use crate::{HEAD, in_crate, refusal, sources_in};

#[test]
fn each_refusal_matches_its_snapshot() {
    for (name, source) in sources_in("tests/refused") {
        let snapshot = in_crate("tests/refused").join(&name).with_extension("stderr");
        expect_file![snapshot].assert_eq(&format!("{}\n", refusal(&name, &source)));
    }
}

/// `rustc` words these, differently from one version to the next, so only the gist is pinned.
#[test]
fn no_indirect_route_reaches_what_is_not_on_offer() {
    for (line, name) in [
        ("use tenon_sdk as sdk; use sdk::shim;", "shim"),
        ("use tenon_sdk::{self as sdk}; use sdk::for_each_tuple;", "for_each_tuple"),
        ("use tenon_sdk::*; use wire::List;", "wire"),
        ("use core::*; use self::ptr::null;", "ptr"),
        ("use core::mem::*; fn f() { forget(1) }", "forget"),
        ("extern crate alloc; use crate::alloc::sync::Arc;", "sync"),
        ("use core::fmt::*; impl Pointer for Db {}", "Pointer"),
        ("use core::ops::*; fn f(_: impl AsyncFn()) {}", "AsyncFn"),
        ("use include_str as read;", "include_str"),
        ("use compiler_builtins::mem;", "compiler_builtins"),
    ] {
        let text = refusal("route.rs", &format!("{HEAD}{line}"));
        let title = text.lines().next().unwrap();
        let is_unknown = title.contains("unresolved") || title.contains("cannot find");
        assert!(is_unknown && title.contains(name) && text.contains("--> route.rs:3:"), "{text}");
    }
}

#[test]
fn rustcs_errors_show_the_tenants_line_and_no_host_path() {
    for (line, gist, column) in [
        ("fn f(db: &Db) { db.set(1, \"k\", \"v\") }", "mismatched types", 24),
        ("fn f() { let a = 1 let b = 2; }", "found keyword `let`", 20),
        (
            "pub async fn f(_: &Db) { g::<0>() } fn g<const N: u8>() { const { N - 1 }; }",
            "overflow",
            67,
        ),
    ] {
        let text = refusal("typo.rs", &format!("{HEAD}{line}"));
        assert!(
            text.contains(gist) && text.contains(&format!("--> typo.rs:3:{column}\n")),
            "{text}"
        );
        assert!(
            !text.contains(env!("CARGO_TARGET_TMPDIR")) && !text.contains("<source>"),
            "{text}"
        );
    }
}

#[test]
fn a_file_name_is_only_ever_shown() {
    let long = "x".repeat(10_000);
    for (name, shown) in [
        ("../../elsewhere/up.rs", "up.rs"),
        ("C:\\code\\win.rs", "win.rs"),
        ("--cfg=test", "--cfg_test"),
        ("@args\n\x1b[0m\0", "_args___0m_"),
        ("<glue>", "_glue_"),
        ("..", "extension.rs"),
        ("", "extension.rs"),
        (&long, &long[..100]),
    ] {
        let text = refusal(name, &format!("{HEAD}const A: u8 = ();"));
        assert!(text.contains(&format!("--> {shown}:3:15\n")), "{text}");
    }
}
