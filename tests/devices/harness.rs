//! The guest passes a test only if it passed there.

use std::panic::catch_unwind;
use std::process::exit;

use crate::support::guest::Guest;

#[test]
#[ignore = "needs QEMU"]
fn a_test_that_leaves_the_guest_early_has_not_passed() {
    let failure = catch_unwind(|| Guest::new().memory_mib(1024).run(|| exit(0))).unwrap_err();
    assert_eq!(failure.downcast_ref(), Some(&"the test did not run to its end in the guest"));
}
