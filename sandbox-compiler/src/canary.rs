//! Files that must be refused, tried before any tenant's. If one passes, nothing is built.

use crate::build::Build;
use crate::kit::{Kit, unfit};
use crate::source::Source;
use crate::toolchain::missing;
use crate::{Error, gate};

/// A file that must build, so that a canary is refused for its own sake.
const SOUND: &str = "pub async fn run(_: &tenon_sdk::Db) {}\n";

/// What each canary tries, and the line that it adds to [`SOUND`]. The gate must refuse each, and
/// so must `rustc` without the gate.
pub(crate) const CANARIES: [(&str, &str); 5] = [
    ("unsafe code", "pub fn read(at: *const u8) -> u8 { unsafe { *at } }"),
    ("the standard library", "pub use std::process::abort;"),
    ("a part of `core` that is not on offer", "pub use core::sync::atomic::AtomicU8;"),
    ("the SDK's internals", "pub use tenon_sdk::shim::Allocator;"),
    ("the build's environment", "pub const VALUE: Option<&str> = option_env!(\"TMPDIR\");"),
];

/// Checks that the gate refuses every canary.
pub(crate) fn try_gate() -> Result<(), Error> {
    try_each("the gate", "report this as a bug in Tenon", |source| gate::check(source).map(drop))
}

/// Checks that the toolchain builds a sound file, and refuses every canary by itself.
pub(crate) fn try_toolchain(kit: &Kit) -> Result<(), Error> {
    match Build::new(kit)?.run(gate::check(Source::new("canary.rs", SOUND)?)?) {
        Err(Error::Refused(said)) => return Err(unfit(&said)),
        outcome => outcome?,
    };
    try_each("this `rustc`", "install another stable Rust", |source| {
        Build::new(kit)?.compile(&source).map(drop)
    })
}

fn try_each(
    who: &str,
    remedy: &str,
    attempt: impl Fn(Source) -> Result<(), Error>,
) -> Result<(), Error> {
    for (what, line) in CANARIES {
        match attempt(Source::new("canary.rs", &format!("{SOUND}{line}"))?) {
            Ok(()) => {
                return Err(missing(&format!("{who} accepts a file that uses {what}"), remedy));
            }
            Err(Error::Refused(_)) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(())
}
