//! Leaderboards: each player's score, and the players in the order of their scores.

use tenon_sdk::prelude::*;

const SCORES: Table = Table::new(40);
const RANKINGS: Table = Table::new(41);

/// By `!score`, which puts the highest first; then by name.
fn ranking<'a>(db: &'a Db, board: &str) -> OrderedMap<'a, (i64, String), ()> {
    OrderedMap::new(db, RANKINGS, board)
}

fn score_key(board: &str, player: &str) -> Vec<u8> {
    [b"{", board.as_bytes(), b"}\xFF", player.as_bytes()].concat()
}

/// Returns a player's score.
pub async fn score(db: &Db, board: &str, player: &str) -> Result<Option<i64>> {
    db.load(SCORES, score_key(board, player)).await
}

/// Sets a player's score, and returns the one before.
pub async fn set(db: &Db, board: &str, player: &str, score: i64) -> Result<Option<i64>> {
    let (ranking, key) = (ranking(db, board), score_key(board, player));
    let old: Option<i64> = db.load(SCORES, &key).await?;
    if let Some(old) = old {
        ranking.remove((!old, player)).await?;
    }
    ranking.insert((!score, player), &()).await?;
    db.save(SCORES, key, &score).map(|()| old)
}

/// Adds to a player's score, which starts at 0, and returns the sum.
pub async fn add(db: &Db, board: &str, player: &str, points: i64) -> Result<i64> {
    let old = score(db, board, player).await?.unwrap_or(0);
    let sum = old.checked_add(points).ok_or("the score would overflow")?;
    set(db, board, player, sum).await.map(|_| sum)
}

/// Takes a player off the board. Returns false if there was none.
pub async fn remove(db: &Db, board: &str, player: &str) -> Result<bool> {
    let Some(score) = score(db, board, player).await? else { return Ok(false) };
    db.delete(SCORES, score_key(board, player));
    Ok(ranking(db, board).remove((!score, player)).await?.is_some())
}

/// Returns the best `count` players with their scores.
pub async fn top(db: &Db, board: &str, count: usize) -> Result<Vec<(String, i64)>> {
    ranking(db, board).all().limit(count).entries().await.map(standings)
}

/// Returns the `count` players that come after one with this score: the next page of `top`.
pub async fn after(
    db: &Db,
    board: &str,
    player: &str,
    score: i64,
    count: usize,
) -> Result<Vec<(String, i64)>> {
    ranking(db, board).all().after((!score, player)).limit(count).entries().await.map(standings)
}

/// Returns a player's place, from 1. It reads the part of the board above that player.
pub async fn rank(db: &Db, board: &str, player: &str) -> Result<Option<usize>> {
    let Some(score) = score(db, board, player).await? else { return Ok(None) };
    ranking(db, board).range(..=(!score, player)).count().await.map(Some)
}

fn standings(entries: Vec<((i64, String), ())>) -> Vec<(String, i64)> {
    entries.into_iter().map(|((turned, player), ())| (player, !turned)).collect()
}
