use tenon_sdk::prelude::*;

fn pick(at: usize) -> u8 {
    [u8::reverse_bits, u8::swap_bytes][at](1)
}

mod nested {
    pub struct Scale;

    impl Scale {
        pub fn pick(up: bool) -> Option<u8> {
            Some(1).map(|n| (if up { |n: u8| n + 1 } else { |n: u8| n - 1 })(n))
        }
    }
}

#[derive(Clone, Debug)]
struct Padded([u8; [|| 1, || 2].len()]);

pub async fn run(_: &Db) {}
