//! Files that must be refused, tried before any tenant's. If one passes, nothing is built.

use crate::build::Build;
use crate::diagnostic::refusal;
use crate::gate::mir::Finding;
use crate::gate::{ADDRESS, Admitted, linked};
use crate::kit::{Kit, unfit};
use crate::offer::Extent;
use crate::source::Source;
use crate::toolchain::missing;
use crate::{Error, gate};

/// A file that must build. It holds the pointers, `dyn` and `Pin` that are `rustc`'s own doing.
const SOUND: &str = "#[derive(Debug)] pub struct Pair(pub u8, pub u8);
pub async fn run(db: &tenon_sdk::Db) {
    let boxed = alloc::boxed::Box::new(alloc::vec![db.random()]);
    if boxed[0] == 0 { alloc::boxed::Box::pin(run(db)).await }
}
";

/// What each canary adds its line to.
const HEAD: &str = "pub async fn run(_: &tenon_sdk::Db) {}\n";

/// What must stop a canary.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Guard {
    /// The rules on the source, and also `rustc` without them.
    Source,
    /// The check of the MIR, with this finding, at the canary's line.
    Mir(Finding),
    /// The check of the linked code, with this title.
    Linked(&'static str),
}

/// What each canary tries, what must stop it, and its line.
pub(crate) const CANARIES: [(&str, Guard, &str); 15] = [
    ("unsafe code", Guard::Source, "pub fn read(at: *const u8) -> u8 { unsafe { *at } }"),
    ("the standard library", Guard::Source, "pub use std::process::abort;"),
    (
        "a part of `core` that is not on offer",
        Guard::Source,
        "pub use core::sync::atomic::AtomicU8;",
    ),
    ("the SDK's internals", Guard::Source, "pub use tenon_sdk::shim::Allocator;"),
    (
        "the build's environment",
        Guard::Source,
        "pub const VALUE: Option<&str> = option_env!(\"TMPDIR\");",
    ),
    (
        "a function pointer",
        Guard::Mir(Finding::FunctionPointer),
        "pub fn f() -> u8 { (if true { u8::reverse_bits } else { u8::swap_bytes })(1) }",
    ),
    (
        "a closure as a function pointer, in a constant",
        Guard::Mir(Finding::FunctionPointer),
        "pub const N: usize = [|| 1, || 2].len();",
    ),
    ("a raw pointer", Guard::Mir(Finding::RawPointer), "pub fn f(a: &str) { a.as_ptr(); }"),
    (
        "a raw pointer inside another type",
        Guard::Mir(Finding::RawPointer),
        "pub fn f(a: &[u8]) { a.as_ptr_range(); }",
    ),
    ("`dyn`", Guard::Mir(Finding::Dyn), "pub fn f(e: impl core::error::Error) { e.source(); }"),
    (
        "a method of `Pin`",
        Guard::Mir(Finding::Pin),
        "pub fn f() { alloc::boxed::Box::pin(1).set(2) }",
    ),
    (
        "`Box::leak`",
        Guard::Mir(Finding::Leak),
        "pub fn f() { alloc::boxed::Box::leak(alloc::boxed::Box::new(1)); }",
    ),
    ("`Vec::leak`", Guard::Mir(Finding::Leak), "pub fn f() { alloc::vec![1].leak(); }"),
    (
        "a huge stack frame",
        Guard::Linked(linked::TOO_LARGE),
        "pub async fn f(_: &tenon_sdk::Db) { core::hint::black_box(&mut [0u8; 1 << 29]); }",
    ),
    (
        "a `Debug` that shows an address",
        Guard::Linked(ADDRESS),
        "pub async fn f(db: &tenon_sdk::Db) { db.log(alloc::format!(\"{:?}\", [1].chunks_mut(1))) }",
    ),
];

/// Checks that the rules on the source refuse their canaries.
pub(crate) fn try_gate() -> Result<(), Error> {
    let own = CANARIES.iter().filter(|(_, guard, _)| *guard == Guard::Source);
    for (what, _, line) in own {
        let outcome = gate::check(canary(line)?).map(drop);
        require_refusal(outcome, &[], || {
            accepts("the gate", what, "report this as a bug in Tenon")
        })?;
    }
    Ok(())
}

/// Checks that the toolchain builds a sound file, and that with it every canary is refused.
pub(crate) fn try_toolchain(kit: &Kit) -> Result<(), Error> {
    let build = |source| Build::new(kit)?.run(gate::check(source)?).map(drop);
    match build(Source::new("canary.rs", SOUND)?) {
        Err(Error::Refused(said)) => return Err(unfit(&said)),
        outcome => outcome?,
    };
    // They try the toolchain, which the plain kit has done already.
    for (what, guard, line) in CANARIES.into_iter().filter(|_| kit.extent == Extent::Plain) {
        let source = canary(line)?;
        let (outcome, expected) = match guard {
            Guard::Source => (Build::new(kit)?.compile(&source).map(drop), vec![]),
            Guard::Mir(finding) => (check_mir(kit, source), vec![finding.title(), "canary.rs:2:"]),
            Guard::Linked(title) => (build(source), vec![title]),
        };
        let who =
            if guard == Guard::Source { "this `rustc`" } else { "with this `rustc`, the gate" };
        require_refusal(outcome, &expected, || accepts(who, what, "install another stable Rust"))?;
    }
    Ok(())
}

fn check_mir(kit: &Kit, source: Source) -> Result<(), Error> {
    let Admitted { source, interface, outline } = gate::check(source)?;
    let interface = interface.map_err(|error| refusal(&[error], &source))?;
    Build::new(kit)?.check_mir(&source, &outline, &interface)
}

fn canary(line: &str) -> Result<Source, Error> {
    Source::new("canary.rs", &format!("{HEAD}{line}"))
}

/// A refusal that lacks any of the `expected` words proves nothing, and counts as none.
fn require_refusal(
    outcome: Result<(), Error>,
    expected: &[&str],
    otherwise: impl FnOnce() -> Error,
) -> Result<(), Error> {
    match outcome {
        Err(Error::Refused(said)) if expected.iter().all(|it| said.contains(it)) => Ok(()),
        Ok(()) | Err(Error::Refused(_)) => Err(otherwise()),
        Err(other) => Err(other),
    }
}

fn accepts(who: &str, what: &str, remedy: &str) -> Error {
    missing(&format!("{who} accepts a file that uses {what}"), remedy)
}
