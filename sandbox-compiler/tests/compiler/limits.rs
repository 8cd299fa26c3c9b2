//! Sources that are too large, too deep or too costly end in an error, and harm nobody.

use std::thread;

use tenon_sandbox_compiler::{Error, SOURCE_LIMIT_BYTES};

use crate::{COMPILER, HEAD, built, refusal};

#[track_caller]
fn limit(source: &str) -> String {
    match COMPILER.build("big.rs", source) {
        Err(Error::Limit(text)) => text,
        other => panic!("no limit was met: {:?}", other.map(|it| it.functions)),
    }
}

#[test]
fn a_source_may_reach_its_limit_but_not_pass_it() {
    let source = format!("{HEAD}{}", " ".repeat(SOURCE_LIMIT_BYTES - HEAD.len()));
    assert_eq!(built("big.rs", &source).functions.len(), 1);
    assert!(limit(&format!("{source} ")).contains("over the 1 MiB limit"));
}

#[test]
fn a_build_that_needs_too_much_memory_is_ended() {
    let source = format!("{HEAD}pub const HUGE: [u8; 3 << 30] = [1; 3 << 30];");
    assert!(limit(&source).contains("2 GiB of memory"));
}

#[test]
fn a_dylib_is_held_to_its_limit() {
    let more =
        "pub async fn at(_: &Db, i: usize) -> u64 { core::hint::black_box(&[1; 3 << 20])[i] }";
    assert!(limit(&format!("{HEAD}{more}")).contains("over the 16 MiB limit"));
}

#[test]
fn deep_nesting_is_refused_even_on_a_small_stack() {
    let left_deep = format!("{}x{}", "(".repeat(20), format!("{})", "?".repeat(1000)).repeat(20));
    let bodies =
        ["!", "A<B, ", "|a, b| ", "a + ", "{1} + ", "if a {} else ", "for S {} in ", "#[cold] -"]
            .map(|step| (step.repeat(5000), "longer than 4096 tokens"));
    let others = [
        (left_deep, "longer than 4096 tokens"),
        ("(".repeat(100_000) + &")".repeat(100_000), "more than 128 deep"),
        ("0;".repeat(130_000), "more than 250000 tokens"),
        ("9".repeat(100_000), "longer than 256 characters"),
    ];
    let caller = thread::Builder::new().stack_size(64 << 10).spawn(|| {
        for (body, gist) in bodies.into_iter().chain(others) {
            let text = refusal("deep.rs", &format!("{HEAD}fn f() {{ {body} }}"));
            assert!(text.contains(gist), "{text}");
        }
    });
    caller.unwrap().join().unwrap();
}

#[test]
fn the_parser_survives_the_deepest_source_that_is_let_in() {
    for (step, end) in [("!", "x"), ("return ", ""), ("&", "x"), ("x as &", "u8"), ("<", "")] {
        let count = 4000 / step.split_whitespace().count();
        let (open, close) = ("{".repeat(20), "}".repeat(20));
        let length = format!("{open}{}{end}{close}", step.repeat(count));
        // With `Args` first, the gate refuses what it has parsed, and `rustc` is spared.
        let source = format!("pub async fn f(_: &Db, _: Args, _: u8) -> [u8; {length}] {{}}");
        match COMPILER.build("deep.rs", &source) {
            Err(Error::Refused(text)) => assert!(!text.contains("4096 tokens"), "{text}"),
            other => assert!(matches!(other, Err(Error::Limit(_))), "{step}"),
        }
    }
}

#[test]
fn long_but_flat_code_is_not_mistaken_for_deep() {
    let numbers = || 0..1500;
    let docs = "/// A line.\n".repeat(5000);
    let table: String = numbers().map(|n| format!("{n} + 1, ")).collect();
    let arms: String = numbers().map(|n| format!("({n}, 0 | 1) => 1 << 2, ")).collect();
    let items: String = numbers().map(|n| format!("pub fn f{n}<T>() {{}} ")).collect();
    let source = format!(
        "{HEAD}{docs}pub const TABLE: &[u32] = &[{table}]; {items}
         pub fn pick<T>(n: (u32, u8)) -> u8 {{ match n {{ {arms} _ => 0 }} }}"
    );
    assert_eq!(built("flat.rs", &source).warnings, "");
}

#[test]
fn diagnostics_are_bounded() {
    let long_name = "x".repeat(5000);
    let from_rustc: String = (0..50).map(|n| format!("type A{n} = {long_name}{n};\n")).collect();
    for errors in ["static A: u8 = 0;\n".repeat(1000), from_rustc] {
        let text = refusal("noisy.rs", &format!("{HEAD}{errors}"));
        assert!(text.len() < 64 << 10 && text.ends_with("only the first 20 are shown"));
    }
}
