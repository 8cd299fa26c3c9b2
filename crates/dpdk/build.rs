//! With the feature `dpdk`, compiles the shim and links DPDK.

fn main() {
    println!("cargo::rerun-if-changed=src/sys/shim.c");
    #[cfg(feature = "dpdk")]
    build_shim();
}

#[cfg(feature = "dpdk")]
fn build_shim() {
    let find = |links| {
        let mut search = pkg_config::Config::new();
        search.atleast_version("22.11").cargo_metadata(links).probe("libdpdk").unwrap_or_else(|cause| {
            panic!("the feature `dpdk` needs pkg-config and DPDK 22.11 or later (Debian's libdpdk-dev): {cause}")
        })
    };
    cc::Build::new()
        .file("src/sys/shim.c")
        .includes(find(false).include_paths)
        // What DPDK's headers take for granted.
        .flags(["-include", "rte_config.h", "-msse4.2"])
        .define("_GNU_SOURCE", None)
        .compile("tenon_dpdk_shim");
    // The linker must meet the libraries after the shim that needs them.
    find(true);
}
