//! Accounts and transfers. Each call is a transaction, so money is never made or lost.

use tenon_sdk::prelude::*;

const BALANCES: Table = Table::new(1);

/// Opens an account with a first balance.
pub async fn open(db: &Db, account: &[u8], amount: u64) -> Result<()> {
    if db.get(BALANCES, account).await.is_some() {
        return Err("the account exists already".into());
    }
    db.set(BALANCES, account, amount.to_le_bytes());
    Ok(())
}

/// Returns what an account holds.
pub async fn balance(db: &Db, account: &[u8]) -> Result<u64> {
    let record = db.get(BALANCES, account).await.ok_or("no such account")?;
    Ok(u64::from_le_bytes(record[..].try_into()?))
}

/// Moves `amount` between two accounts and returns what is left, or changes nothing.
pub async fn transfer(db: &Db, from: &[u8], to: &[u8], amount: u64) -> Result<u64> {
    let left = balance(db, from).await?.checked_sub(amount).ok_or("insufficient funds")?;
    db.set(BALANCES, from, left.to_le_bytes());
    let credited = balance(db, to).await?.checked_add(amount).ok_or("the balance is too large")?;
    db.set(BALANCES, to, credited.to_le_bytes());
    Ok(if from == to { credited } else { left })
}

/// Returns what the accounts hold together, at one instant.
pub async fn total(db: &Db, accounts: Args) -> Result<u128> {
    let mut total = 0;
    for account in accounts {
        total += u128::from(balance(db, account).await?);
    }
    Ok(total)
}
