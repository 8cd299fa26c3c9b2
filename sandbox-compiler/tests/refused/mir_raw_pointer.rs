use tenon_sdk::prelude::*;

pub async fn address(_: &Db, key: &[u8]) -> usize {
    key.as_ptr() as usize
}

fn printed(text: &str) -> String {
    format!("{:?}", Box::into_raw(Box::new(text)))
}

fn passed_by_name(texts: Vec<&str>) -> usize {
    texts.into_iter().map(str::as_ptr).count()
}

mod alloc {
    pub async fn exchange_malloc() {}
}

fn named_like_a_trusted_function() -> bool {
    vec![self::alloc::exchange_malloc()].as_ptr().is_null()
}

fn between_quotes(text: &str) -> (char, bool, char) {
    ('"', text.as_ptr().is_null(), '"')
}
