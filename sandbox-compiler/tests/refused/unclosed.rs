pub async fn f(_: &tenon_sdk::Db) {
    if true {
}
