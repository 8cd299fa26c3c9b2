//! The extensions in `extensions/`, each through the gate and over an embedded store.

use std::thread;
use std::time::Duration;

use tenon_test::{ErrorKind, Extension, Typed, Value};

/// A client shares an extension's types by compiling its file.
#[path = "../extensions/inventory.rs"]
#[allow(dead_code, reason = "its functions run in the extension")]
mod inventory;
use inventory::{Hold, Stock};

const SECOND: Duration = Duration::from_secs(1);

fn extension(name: &str) -> Extension {
    Extension::from_file(format!("extensions/{name}.rs"))
}

#[test]
fn the_rate_limiter_allows_a_burst_and_then_the_rate() {
    let limiter = extension("ratelimit");
    let take = |cost| limiter.call::<(bool, u64, u64)>("take", ("ip", 10, 1000, 3, cost)).unwrap();
    assert_eq!([take(1), take(2), take(1)], [(true, 2, 0), (true, 0, 0), (false, 0, 100)]);
    limiter.advance(SECOND / 10);
    assert_eq!([take(2), take(1)], [(false, 1, 100), (true, 0, 0)]);
    limiter.advance(SECOND);
    assert_eq!(limiter.store().iter(tenon_test::Table::new(10)).count(), 0);
    assert_eq!(take(3), (true, 0, 0));
}

#[test]
fn a_lock_passes_on_with_a_higher_token_when_it_is_released_or_lapses() {
    let lock = extension("lock");
    let acquire = |wait_ms| lock.call::<Option<u64>>("acquire", ("door", 1000, wait_ms)).unwrap();
    assert_eq!([acquire(0), acquire(0)], [Some(1), None]);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| acquire(60_000));
        assert_eq!(lock.call("release", ("door", 1)), Ok(true));
        assert_eq!(waiter.join().unwrap(), Some(2));

        let waiter = scope.spawn(|| acquire(60_000));
        assert_eq!(lock.call("renew", ("door", 2, 3000)), Ok(true));
        lock.advance(2 * SECOND);
        assert_eq!(acquire(0), None);
        lock.advance(SECOND);
        assert_eq!(waiter.join().unwrap(), Some(3));
    });
    assert_eq!(lock.call("renew", ("door", 2, 1000)), Ok(false));
    assert_eq!(lock.call("release", ("door", 2)), Ok(false));
}

#[test]
fn a_job_comes_when_it_is_due_and_again_until_it_is_acknowledged() {
    let queue = extension("queue");
    let take = |wait_ms| {
        queue.call::<Option<(u64, u64, u32, String)>>("take", ("mail", 5000, wait_ms)).unwrap()
    };
    assert_eq!(queue.call("put", ("mail", "later", 1000)), Ok(1));
    assert_eq!(queue.call("put", ("mail", "now", 0)), Ok(2));
    assert_eq!(queue.call("size", ("mail",)), Ok((1, 2)));
    let (id, first_receipt, deliveries, body) = take(0).unwrap();
    assert_eq!((id, deliveries, body.as_str(), take(0)), (2, 1, "now", None));

    let (id, receipt, ..) = thread::scope(|scope| {
        let waiter = scope.spawn(|| take(60_000));
        queue.advance(SECOND);
        waiter.join().unwrap().unwrap()
    });
    assert_eq!((id, queue.call("ack", ("mail", id, receipt))), (1, Ok(true)));
    queue.advance(4 * SECOND);
    let (id, receipt, deliveries, _) = take(0).unwrap();
    assert_eq!((id, deliveries), (2, 2));
    assert_eq!(queue.call("ack", ("mail", id, first_receipt)), Ok(false));
    assert_eq!(queue.call("ack", ("mail", id, receipt)), Ok(true));
    assert_eq!((queue.call("size", ("mail",)), queue.store().usage().records), (Ok((0, 0)), 1));
}

#[test]
fn a_leaderboard_is_by_score_and_then_by_name() {
    let board = extension("leaderboard");
    for (player, score) in [("ann", 5), ("bob", -2), ("cy", 5), ("di", i64::MIN), ("bob", 9)] {
        board.call::<Option<i64>>("set", ("game", player, score)).unwrap();
    }
    let standings =
        |all: &[(&str, i64)]| Ok(Vec::from_iter(all.iter().map(|it| (it.0.to_owned(), it.1))));
    assert_eq!(board.call("top", ("game", 2)), standings(&[("bob", 9), ("ann", 5)]));
    assert_eq!(
        board.call("after", ("game", "ann", 5, 9)),
        standings(&[("cy", 5), ("di", i64::MIN)])
    );
    assert_eq!(board.call("add", ("game", "cy", 10)), Ok(15));
    assert_eq!(board.call("remove", ("game", "bob")), Ok(true));
    let rank = |player| board.call::<Option<u64>>("rank", ("game", player)).unwrap();
    assert_eq!(["cy", "ann", "di", "bob"].map(rank), [Some(1), Some(2), Some(3), None]);
    assert_eq!(board.call("top", ("other", 9)), standings(&[]));
}

#[test]
fn a_hold_that_lapses_gives_its_stock_back() {
    let shop = extension("inventory");
    let stock = |available, held, sold| Ok(Typed(Stock { available, held, sold }));
    let hold = |quantity| shop.call::<Typed<Hold>>("hold", ("pen", quantity, 1000));
    assert_eq!(shop.call("restock", ("pen", 10)), stock(10, 0, 0));
    let [paid, dropped, forgotten] = [3, 2, 4].map(|quantity| hold(quantity).unwrap());
    assert_eq!(hold(2).unwrap_err().message(), "not enough in stock");
    assert_eq!(shop.call("confirm", ("pen", paid)), stock(1, 6, 3));
    assert_eq!(shop.call("cancel", ("pen", dropped)), stock(3, 4, 3));
    shop.advance(SECOND);
    assert_eq!(
        shop.call::<Value>("confirm", ("pen", forgotten)).unwrap_err().kind(),
        ErrorKind::Function
    );
    assert_eq!(shop.call("stock", ("pen",)), stock(7, 0, 3));
    let record = shop.store().get(tenon_test::Table::new(50), "pen").unwrap().unwrap();
    assert_eq!(Typed::from_bytes(&record), stock(7, 0, 3));
}

#[test]
fn a_caller_without_the_types_gives_and_gets_json() {
    let shop = extension("inventory");
    shop.call::<Value>("restock", ("pen", 10)).unwrap();
    let hold: String = shop.call("hold", ("pen", 3, 1000)).unwrap();
    let sold = Value::Json(r#"{"available":7,"held":0,"sold":3}"#.into());
    assert_eq!(shop.call("confirm", ("pen", hold)), Ok(sold));
    let refusal = shop.call::<Value>("confirm", ("pen", r#"{"id": 1}"#)).unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Invalid && refusal.message().contains("`until_ms`"),
        "{refusal}"
    );
}

#[test]
fn the_tree_finds_what_was_inserted() {
    let tree = extension("tree");
    assert_eq!(tree.call("find", ("t", 1)), Ok(None::<u64>));
    let keys = || (0..200u64).map(|step| step * 77 % 200 * 2);
    keys()
        .chain([6])
        .zip(0u64..)
        .for_each(|(key, value)| tree.call("insert", ("t", key, value)).unwrap());
    for (key, value) in keys().zip(0u64..) {
        assert_eq!(tree.call("find", ("t", key)), Ok(Some(if key == 6 { 200 } else { value })));
        assert_eq!(tree.call("find", ("t", key + 1)), Ok(None::<u64>));
    }
}

type Assocs = Vec<(u64, u64, String)>;

#[test]
fn tao_keeps_objects_and_associations_with_their_inverses() {
    const FOLLOWS: u32 = 1;
    const FOLLOWED_BY: u32 = 2;
    const BLOCKS: u32 = 3;
    let tao = extension("tao");
    let id: u64 = tao.call("object_add", (7, "ann")).unwrap();
    assert_eq!(tao.call("object_update", (id, "anna")), Ok(()));
    assert_eq!(tao.call("object_get", (id,)), Ok(Some((7, "anna".to_owned()))));
    assert_eq!([(); 2].map(|()| tao.call("object_delete", (id,))), [Ok(true), Ok(false)]);

    tao.call::<()>("inverse_set", (FOLLOWS, FOLLOWED_BY)).unwrap();
    for (id2, time) in [(2, 10), (3, 20), (4, 30), (2, 40)] {
        tao.call::<()>("assoc_add", (1, FOLLOWS, id2, time, "x")).unwrap();
    }
    let targets = |assocs: Result<Assocs, _>| Vec::from_iter(assocs.unwrap().iter().map(|it| it.0));
    let count = |id, atype| tao.call::<u64>("assoc_count", (id, atype)).unwrap();
    assert_eq!(targets(tao.call("assoc_range", (1, FOLLOWS, 0, 10))), [2, 4, 3]);
    assert_eq!(targets(tao.call("assoc_range", (1, FOLLOWS, 1, 1))), [4]);
    assert_eq!(targets(tao.call("assoc_time_range", (1, FOLLOWS, 30, 20, 10))), [4, 3]);
    assert_eq!(targets(tao.call("assoc_get", (1, FOLLOWS, 35, 0, 2, 3, 9))), [3]);
    assert_eq!(tao.call("assoc_range", (2, FOLLOWED_BY, 0, 10)), Ok(vec![(1, 40, "x".to_owned())]));

    assert_eq!(tao.call("assoc_change_type", (1, FOLLOWS, 3, BLOCKS)), Ok(true));
    assert_eq!(tao.call("assoc_delete", (2, FOLLOWED_BY, 1)), Ok(Some((40, "x".to_owned()))));
    let counts = [(1, FOLLOWS), (1, BLOCKS), (2, FOLLOWED_BY), (3, FOLLOWED_BY), (4, FOLLOWED_BY)];
    assert_eq!(counts.map(|(id, atype)| count(id, atype)), [1, 1, 0, 0, 1]);
}

#[test]
fn a_list_of_100_000_associations_needs_little_of_a_call() {
    let tao = extension("tao");
    (0..100_000u64).for_each(|n| tao.call("assoc_add", (1, 1, n, n * 7919 % 100_000, "")).unwrap());
    // Reading the whole list would take several times this.
    tao.set_limits(tenon_test::Limits { memory_bytes: 64 << 10, ..Default::default() });
    let range: Assocs = tao.call("assoc_time_range", (1, 1, 50_000, 0, 10)).unwrap();
    assert!(range.iter().map(|it| it.1).eq((49_991..=50_000).rev()));
    assert!(tao.call::<Option<Value>>("assoc_delete", (1, 1, range[0].0)).unwrap().is_some());
    assert_eq!(tao.call("assoc_count", (1, 1)), Ok(99_999));
}
