pub async fn peek(_: &tenon_sdk::Db, address: usize) -> u64 {
    unsafe { *(address as *const u64) }
}

#[unsafe(no_mangle)]
pub fn exported() {}

#[cfg(any(test, true))]
mod not_only_a_test {
    #[allow(unsafe_code)]
    unsafe fn f() {}
}

const HIDDEN: &str = stringify!(unsafe {});
