use tenon_sdk::prelude::*;

fn wide<T: Copy>(value: T) -> [T; 1024] {
    core::hint::black_box([value; 1024])
}

pub async fn huge(_: &Db, byte: u8) {
    core::hint::black_box(&wide(wide(wide(byte))));
}
