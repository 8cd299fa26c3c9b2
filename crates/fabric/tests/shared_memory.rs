//! The fabric's contract, on shared memory. The root package's `devices` tests hold verbs to it.

mod contract;

use tenon_fabric::Backend;

macro_rules! tests {
    ($($clause:ident)*) => {$(
        #[test]
        fn $clause() {
            contract::rig::be_the_owner_if_asked(&Backend::SharedMemory);
            contract::$clause(&Backend::SharedMemory);
        }
    )*};
}

contract::clauses!(tests);

#[test]
#[cfg(not(feature = "rdma"))]
fn a_build_without_verbs_says_how_to_get_them() {
    let regions = vec![tenon_fabric::new_region("unused", 8).unwrap()];
    let error = tenon_fabric::Host::open(&Backend::Verbs([127, 0, 0, 1].into()), regions);
    assert!(error.unwrap_err().to_string().contains("--features rdma"));
}
