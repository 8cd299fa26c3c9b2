//! A service with the store inside it: no server and no network. It uses records directly, and
//! loads an extension over them. Run it with `cargo run --example embedded`.

use std::thread;

use tenon_runtime::{Extensions, Runtime};
use tenon_store::{Batch, Options, Store, Table};

const STOCK: Table = Table::new(2);

fn main() -> anyhow::Result<()> {
    let store = Store::open(Options::default())?;

    store.apply(Batch::new().put(STOCK, "apples", "100").put(STOCK, "pears", "40"))?;
    thread::scope(|scope| {
        let sellers = [(); 4].map(|()| scope.spawn(|| sell(&store, "apples", 30)));
        sellers.into_iter().try_for_each(|seller| {
            println!("sold 30 apples: {}", seller.join().expect("a seller does not panic")?);
            anyhow::Ok(())
        })
    })?;
    for record in store.iter(STOCK) {
        let (key, value) = record?;
        println!("{}: {}", key.escape_ascii(), value.escape_ascii());
    }

    let extensions = Extensions::open(&Runtime::new()?, &store, &store)?;
    extensions.push("bank", "bank.rs", include_str!("../extensions/bank.rs"))?;
    extensions.call::<()>("bank.open", ("alice", 100))?;
    extensions.call::<()>("bank.open", ("bob", 0))?;
    println!("alice has {} left", extensions.call::<u64>("bank.transfer", ("alice", "bob", 25))?);
    Ok(())
}

/// Takes `count` from the stock if there is enough, however many threads sell at once.
fn sell(store: &Store, item: &str, count: i64) -> anyhow::Result<bool> {
    store.transaction(|tx| {
        let Some(record) = tx.get(STOCK, item)? else { return Ok(false) };
        let left = str::from_utf8(&record)?.parse::<i64>()? - count;
        if left >= 0 {
            tx.put(STOCK, item, left.to_string())?;
            tx.increment(STOCK, "sold", count)?;
        }
        Ok(left >= 0)
    })
}
