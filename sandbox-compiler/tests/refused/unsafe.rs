pub async fn peek(_: &tenon_sdk::Db, address: usize) -> u64 {
    unsafe { *(address as *const u64) }
}

#[unsafe(no_mangle)]
pub fn exported() {}

macro_rules! never_invoked {
    () => { unsafe {} };
}

#[cfg(any(test, true))]
mod not_only_a_test {
    #[allow(unsafe_code)]
    unsafe fn f() {}
}

strip_the_attribute! { #[cfg(test)] mod tests { unsafe fn f() {} } }
