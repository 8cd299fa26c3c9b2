//! What must build, and what the artifact then holds.

use std::{fs, thread};

use expect_test::expect;
use object::{Object, ObjectSection};
use tenon_sandbox_compiler::Compiler;

use crate::{HEAD, built, contains, in_crate, sources_in};

#[test]
fn the_projects_extensions_and_ordinary_rust_build_with_no_warning() {
    let folders = ["../extensions", "../crates/bench/extensions", "tests/fixtures"];
    for (name, source) in folders.map(sources_in).concat() {
        let artifact = built(&name, &source);
        assert_eq!(artifact.warnings, "", "{name}");
        let dylib = object::File::parse(&*artifact.dylib).unwrap();
        for writable in [".data", ".bss"] {
            assert_eq!(dylib.section_by_name(writable).map_or(0, |it| it.size()), 0, "{name}");
        }
    }
}

#[test]
fn every_extension_in_the_manual_builds() {
    for page in ["README", "docs/extensions", "docs/sdk", "docs/cookbook"] {
        let text = fs::read_to_string(in_crate(&format!("../{page}.md"))).unwrap();
        let blocks = text.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
        let extensions: Vec<_> = blocks.filter(|it| it.contains("tenon_sdk::prelude")).collect();
        assert!(!extensions.is_empty(), "{page}");
        for source in extensions {
            assert_eq!(built("manual.rs", source).warnings, "", "{page}");
        }
    }
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing_that_is_built() {
    let source = format!(
        "{HEAD}/// Two lines.\n///\n/// More.\npub async fn lines(\n_: &Db,\n) -> &str {{ \"a\nb\\\n c\" }}\n"
    );
    let clean = built("saved.rs", &source);
    let saved = built("saved.rs", &format!("\u{feff}{}", source.replace('\n', "\r\n")));
    assert!(contains(&clean.dylib, "a\nbc"));
    assert_eq!((saved.functions, saved.dylib), (clean.functions, clean.dylib));
}

#[test]
fn functions_are_listed_in_order_with_signature_and_doc() {
    let source = r#"
        use tenon_sdk::prelude::*;
        ///
        /// Reads a record.
        ///
        /// More.
        pub async fn get<'a>(db: &'a Db, key: &'a [u8]) -> Option<
            ReadBuf,
        > { db.get(Table::DEFAULT, key).await }
        /** Has a keyword for a name. */
        pub async fn r#match(_: &tenon_sdk::Db, r#type: &str, _: u8, &[..]: &[u8], mut rest: Args) -> bool {
            rest.next() == Some(r#type.as_bytes())
        }
        #[cfg(test)]
        pub async fn größe(_: &Db, only_in_tests: Missing) {}
        #[cfg(all(not(test), any(true, feature = "x")))]
        pub async fn größe(_: &Db) {}
        #[cfg_attr(not(test), cfg(false))]
        pub async fn absent(_: &Db) {}
        pub(crate) async fn _helper(_: &Db) {}
        pub async fn takes_no_db() {}
        pub mod inner { pub async fn nested(_: &super::Db) {} }
    "#;
    let functions = built("list.rs", source).functions;
    let lines = functions.iter().map(|it| format!("{}{} | {}|\n", it.name, it.signature, it.doc));
    expect![[r#"
        get(key: &'a [u8]) -> Option<ReadBuf> | Reads a record.|
        match(type: &str, arg2: u8, arg3: &[u8], rest: Args) -> bool | Has a keyword for a name.|
        größe() | |
    "#]]
    .assert_eq(&lines.collect::<String>());
}

#[test]
fn a_function_that_looks_callable_and_is_not_gets_a_warning() {
    let more = "pub fn sync(_: &Db) {}\npub async fn late(_: u8, _: &Db) {}\n\
                pub async fn unique(_: &mut Db) {}\nfn unused() {}";
    let warnings = built("warn.rs", &format!("{HEAD}{more}")).warnings;
    let (ours, rustcs) = warnings.split_once("warning: function `unused` is never used").unwrap();
    expect![[r#"
        warning: a client cannot call `sync`: it is not `async`
         --> warn.rs:3:8
          |
        3 | pub fn sync(_: &Db) {}
          |        ^^^^
          |
          = help: write `pub async fn`, or drop `pub` from a helper

        warning: a client cannot call `late`: `&Db` is not its first parameter
         --> warn.rs:4:14
          |
        4 | pub async fn late(_: u8, _: &Db) {}
          |              ^^^^
          |
          = help: move it, or drop `pub` from a helper

        warning: a client cannot call `unique`: it does not take `&Db`
         --> warn.rs:5:14
          |
        5 | pub async fn unique(_: &mut Db) {}
          |              ^^^^^^
          |
          = help: write `db: &Db`, which can write records too

    "#]]
    .assert_eq(ours);
    assert!(rustcs.contains("--> warn.rs:6:4"), "{rustcs}");
}

#[test]
fn a_panic_carries_the_files_name_and_its_true_line_and_column() {
    let function = r#"pub async fn f(_: &tenon_sdk::Db) { panic!("here") }"#;
    let column = function.find("panic!").unwrap() as u32 + 1;
    for (before, line, shift) in [
        ("", 1u32, 0),
        ("\u{feff}", 1, 0),
        ("#![no_std] ", 1, 11),
        ("#![allow(unused)]\n#[cfg(test)] mod é {} ", 2, 22),
        ("\u{feff}#!/usr/bin/env x /*\r\n//! Docs.\r\n#![deny(warnings)]\r\n", 4, 0),
    ] {
        let dylib = built("some/folder/place.rs", &format!("{before}{function}")).dylib;
        // A `Location` is the name's address and length, then the line and the column.
        let name_len = "place.rs".len().to_ne_bytes();
        let location =
            [&name_len[..], &line.to_ne_bytes(), &(column + shift).to_ne_bytes()].concat();
        assert!(contains(&dylib, "place.rs") && contains(&dylib, location), "after {before:?}");
    }
}

#[test]
fn no_name_or_literal_is_mistaken_for_what_the_gate_refuses() {
    let source = r#"
        #[derive(Debug)] pub struct Größe<T>(pub T);
        #[cfg_attr(true, derive(core::fmt::Debug))] #[repr(u8)] pub enum Sign { Plus(u8) = 1 + 1 }
        pub fn r#fn(a_dyn: u8) -> impl Fn() -> (char, char, u8) { move || ('"', '\'', a_dyn) }
        pub const TEXT: &[&str] = &["*const dyn \" as fn() (ReifyFnPointer);\n}\n", ""];
    "#;
    let source = format!("{HEAD}{source}");
    assert_eq!(built("a dyn name.rs", &source).warnings, "");
}

#[test]
fn a_stray_semicolon_is_only_a_warning() {
    let artifact = built("stray.rs", &format!("{HEAD}pub fn f() {{ let _ = 1;; }}"));
    assert!(artifact.warnings.contains("semicolon"), "{}", artifact.warnings);
}

#[test]
fn arithmetic_is_checked() {
    let add = "pub async fn add(_: &tenon_sdk::Db, a: u32, b: u32) -> u32 { a + b }";
    assert!(contains(&built("add.rs", add).dylib, "attempt to add with overflow"));
}

#[test]
fn compilers_that_race_for_a_new_cache_give_the_same_bytes_and_leave_no_files() {
    let source = fs::read_to_string(in_crate("../extensions/bank.rs")).unwrap();
    let expected = built("bank.rs", &source);
    let root = tempfile::tempdir().unwrap();
    let cache = root.path().join("an odd=name");
    let compilers = [Compiler::new(&cache), Compiler::new(&cache)];
    thread::scope(|scope| {
        for compiler in &compilers {
            scope.spawn(|| assert!(compiler.build("bank.rs", &source).unwrap() == expected));
        }
    });
    for host_path in ["an odd=name", "build-", "rustlib", env!("CARGO_TARGET_TMPDIR")] {
        assert!(!contains(&expected.dylib, host_path), "{host_path}");
    }
    compilers[0].build("bad.rs", &format!("{HEAD}const A: u8 = ();")).unwrap_err();
    let mut left = cache.read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert!(left.all(|name| name.to_string_lossy().starts_with("kit-")));

    fs::remove_dir_all(&cache).unwrap();
    assert!(compilers[0].build("bank.rs", &source).unwrap() == expected);
}
