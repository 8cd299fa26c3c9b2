//! Writes the trusted crate that turns a tenant's functions into a dylib's manifest.
//!
//! Its type errors are the tenant's: a parameter or a result that the ABI cannot carry. So each
//! piece of a call stands on a line of its own, which remembers the piece's place in the source.

use std::ops::Range;

use tenon_sdk::abi::MANIFEST_SYMBOL;

use crate::gate::Callable;
use crate::offer::Extent;

const HEAD: &str = r#"#![no_std]
use tenon_sdk::{abi, shim};

#[global_allocator]
static HEAP: shim::Allocator = unsafe { shim::Allocator::new() };

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    unsafe { shim::panic(info) }
}

// An unversioned `memcpy` binds to glibc's legacy version. Its `memmove` is tuned for the CPU.
core::arch::global_asm!(".set memcpy, memmove");

// Nothing unwinds, but `alloc` was compiled as if something might, and names these.
extern "C" fn no_unwinding() -> ! {
    panic!("an extension cannot unwind")
}
core::arch::global_asm!(".set _Unwind_Resume, {0}", ".set rust_eh_personality, {0}", sym no_unwinding);
"#;

/// The glue's function for the callable one at `index`.
pub(crate) fn entry_name(index: usize) -> String {
    format!("call_{index}")
}

/// The source of the glue crate.
#[derive(Default)]
pub(crate) struct Glue {
    pub text: String,
    /// For each line of `text`, the part of the tenant's source that it stands for.
    places: Vec<Option<Range<usize>>>,
}

impl Glue {
    pub fn new(callables: &[Callable], extent: Extent) -> Self {
        let mut glue = Self::default();
        glue.push(HEAD, None);
        for (index, callable) in callables.iter().enumerate() {
            glue.push_function(index, callable, extent);
        }
        let names: String = (0..callables.len()).map(|index| entry_name(index) + ", ").collect();
        glue.push("#[unsafe(no_mangle)]", None);
        let manifest = format!("abi::Manifest = abi::Manifest::new(&[{names}])");
        glue.push(&format!("static {MANIFEST_SYMBOL}: {manifest};"), None);
        glue
    }

    /// The part of the tenant's source that a line, counted from 1, stands for.
    pub fn place_of_line(&self, line: usize) -> Option<Range<usize>> {
        self.places.get(line.checked_sub(1)?)?.clone()
    }

    fn push_function(&mut self, index: usize, callable: &Callable, extent: Extent) {
        let (name, result) = (Some(&callable.name_place), Some(&callable.result_place));
        let signature = "(context: *mut abi::Context) -> abi::Status";
        self.push(&format!("unsafe extern \"C\" fn {}{signature} {{", entry_name(index)), name);
        // The tenant's function is called outside `unsafe`, so it cannot be one that needs it.
        self.push("let start = |db, args: &mut tenon_sdk::Args| Ok({", name);
        match extent {
            Extent::Plain => {
                self.push_call(callable, |_, name| format!("shim::Param::take(args, {name:?})?"))
            }
            Extent::Typed => {
                self.push("use tenon_sdk::typed::*;", None);
                (0..callable.parameters.len())
                    .for_each(|at| self.push(&format!("let p{at} = Probe::new();"), None));
                self.push("if false { let _ =", None);
                self.push_call(callable, |at, _| format!("p{at}.any()"));
                self.push("; } let call =", None);
                self.push_call(callable, |at, name| {
                    format!("(&&p{at}).decoder().take(args, {name:?})?")
                });
                self.push("; (&&&Probe::of_output(&call)).encoder().wrap(db, call)", result);
            }
        }
        self.push("});", name);
        self.push("unsafe { shim::run(context, start) } }", result);
    }

    /// `argument` is given each parameter's position and name.
    fn push_call(&mut self, callable: &Callable, argument: impl Fn(usize, &str) -> String) {
        let name = Some(&callable.name_place);
        self.push(&format!("extension::r#{}(", callable.function.name), name);
        self.push(
            "core::convert::identity::<&'static tenon_sdk::Db>(db),",
            Some(&callable.db_place),
        );
        for (at, (parameter, place)) in callable.parameters.iter().enumerate() {
            self.push(&(argument(at, parameter) + ","), Some(place));
        }
        self.push(")", name);
    }

    fn push(&mut self, lines: &str, place: Option<&Range<usize>>) {
        for line in lines.lines() {
            self.text.extend([line, "\n"]);
            self.places.push(place.cloned());
        }
    }
}
