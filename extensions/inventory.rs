//! Stock that customers hold while they pay. A hold that lapses gives its stock back.
//!
//! Nothing runs when a hold lapses. Whatever touches an item first returns its lapsed holds, in the
//! same transaction. If there are more than one call should do, the next calls return the rest.

use tenon_sdk::prelude::*;

const ITEMS: Table = Table::new(50);
const HOLDS: Table = Table::new(51);

const RETURNED_AT_ONCE: usize = 10_000;

/// How much there is of one item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    /// What can be held now.
    pub available: u64,
    /// What is held.
    pub held: u64,
    /// What has been confirmed.
    pub sold: u64,
}

/// Names a hold. Give it to `confirm` or `cancel`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// When it lapses, in milliseconds since the Unix epoch.
    pub until_ms: u64,
    /// Tells it from the others that lapse then.
    pub id: u32,
}

/// The quantity of each hold, in the order in which they lapse.
fn holds<'a>(db: &'a Db, item: &str) -> OrderedMap<'a, (u64, u32), u64> {
    OrderedMap::new(db, HOLDS, item)
}

/// Returns an item's stock.
pub async fn stock(db: &Db, item: &str) -> Result<Stock> {
    let (holds, mut stock): (_, Stock) =
        (holds(db, item), db.load(ITEMS, item).await?.unwrap_or_default());
    let lapsed = holds.range(..=(db.now_ms(), u32::MAX)).limit(RETURNED_AT_ONCE);
    for (key, quantity) in lapsed.entries().await? {
        holds.remove(key).await?;
        (stock.available, stock.held) = (stock.available + quantity, stock.held - quantity);
        db.save(ITEMS, item, &stock)?;
    }
    Ok(stock)
}

/// Adds to what is available of an item.
pub async fn restock(db: &Db, item: &str, quantity: u64) -> Result<Stock> {
    let mut stock = stock(db, item).await?;
    stock.available = stock.available.checked_add(quantity).ok_or("that is too much stock")?;
    db.save(ITEMS, item, &stock).map(|()| stock)
}

/// Sets `quantity` aside for `hold_ms`.
pub async fn hold(db: &Db, item: &str, quantity: u64, hold_ms: u64) -> Result<Hold> {
    let mut stock = stock(db, item).await?;
    stock.available = stock.available.checked_sub(quantity).ok_or("not enough in stock")?;
    stock.held += quantity;
    db.save(ITEMS, item, &stock)?;
    let (holds, until_ms) = (holds(db, item), db.now_ms() + hold_ms);
    loop {
        let id = db.random() as u32;
        if holds.get((until_ms, id)).await?.is_none() {
            return holds.insert((until_ms, id), &quantity).await.map(|_| Hold { until_ms, id });
        }
    }
}

/// Sells what is held.
pub async fn confirm(db: &Db, item: &str, hold: Hold) -> Result<Stock> {
    settle(db, item, hold, |stock| &mut stock.sold).await
}

/// Makes what is held available again.
pub async fn cancel(db: &Db, item: &str, hold: Hold) -> Result<Stock> {
    settle(db, item, hold, |stock| &mut stock.available).await
}

async fn settle(
    db: &Db,
    item: &str,
    hold: Hold,
    to: impl FnOnce(&mut Stock) -> &mut u64,
) -> Result<Stock> {
    let mut stock = stock(db, item).await?;
    let quantity = holds(db, item).remove((hold.until_ms, hold.id)).await?;
    let quantity = quantity.filter(|_| hold.until_ms > db.now_ms());
    let quantity = quantity.ok_or("the hold has lapsed, or has been confirmed or cancelled")?;
    stock.held -= quantity;
    *to(&mut stock) += quantity;
    db.save(ITEMS, item, &stock).map(|()| stock)
}
