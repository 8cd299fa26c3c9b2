static CALLS: u64 = 0;

extern "C" {
    fn getpid() -> i32;
}

extern crate tenon_sdk as sdk;

#[link_section = ".init_array"]
#[cfg_attr(true, inline, cfg_attr(true, r#no_mangle))]
pub fn constructor() {}

declare!(static, extern crate alloc;);
