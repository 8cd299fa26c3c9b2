use tenon_sdk::prelude::*;

fn spellings(a: &u8, out: &mut String) {
    format!("{:p}", a);
    format!("{a:#018p}");
    format!("\x7b:\u{70}}", a);
    format!(r#"{{{0:}<9p }"#, a);
    write!(out, "{a:\
                 p}");
    assert_eq!(1, 2, "{a:p}");
}

pub async fn run(_: &Db) {}
