//! Job queues with delays. Each job is delivered until it is acknowledged, so at least once.
//!
//! A queue is its jobs' ids in the order in which they are due. Taking one only makes it due again
//! later, so a consumer that dies needs no cleaning up after.

use tenon_sdk::prelude::*;

const SCHEDULES: Table = Table::new(30);
const BODIES: Table = Table::new(31);
const LAST_IDS: Table = Table::new(32);

/// When each job is due and its id, with how often it has been delivered.
fn schedule<'a>(db: &'a Db, queue: &str) -> OrderedMap<'a, (u64, u64), u32> {
    OrderedMap::new(db, SCHEDULES, queue)
}

fn body_key(queue: &str, id: u64) -> Vec<u8> {
    [b"{", queue.as_bytes(), b"}", &id.to_be_bytes()].concat()
}

/// Adds a job that is due in `delay_ms`, and returns its id.
pub async fn put(db: &Db, queue: &str, body: &[u8], delay_ms: u64) -> Result<u64> {
    let id = db.load(LAST_IDS, queue).await?.unwrap_or(0) + 1;
    db.save(LAST_IDS, queue, &id)?;
    db.set(BODIES, body_key(queue, id), body);
    schedule(db, queue).insert((db.now_ms() + delay_ms, id), &0).await?;
    Ok(id)
}

/// Takes the job that is due first, waiting up to `wait_ms` for one. It is due again in `lease_ms`.
///
/// Returns its id, the receipt that `ack` needs, how often it has now been delivered, and its body.
pub async fn take(
    db: &Db,
    queue: &str,
    lease_ms: u64,
    wait_ms: u64,
) -> Result<Option<(u64, u64, u32, ReadBuf)>> {
    let (schedule, now_ms) = (schedule(db, queue), db.now_ms());
    let deadline_ms = db.started_ms().saturating_add(wait_ms);
    match schedule.first().await? {
        Some(((due_ms, id), deliveries)) if due_ms <= now_ms => {
            let receipt = now_ms + lease_ms.max(1);
            schedule.remove((due_ms, id)).await?;
            schedule.insert((receipt, id), &(deliveries + 1)).await?;
            let body = db.get(BODIES, body_key(queue, id)).await.ok_or("the job has no body")?;
            Ok(Some((id, receipt, deliveries + 1, body)))
        }
        _ if now_ms >= deadline_ms => Ok(None),
        Some(((due_ms, _), _)) => db.wait_until(due_ms.min(deadline_ms)),
        None => db.wait_until(deadline_ms),
    }
}

/// Removes a job that is done. Returns false if it has since gone to another consumer, or is gone.
pub async fn ack(db: &Db, queue: &str, id: u64, receipt: u64) -> Result<bool> {
    let was_held = schedule(db, queue).remove((receipt, id)).await?.is_some();
    if was_held {
        db.delete(BODIES, body_key(queue, id));
    }
    Ok(was_held)
}

/// Returns how many jobs are due, and how many there are in all.
pub async fn size(db: &Db, queue: &str) -> Result<(usize, usize)> {
    let schedule = schedule(db, queue);
    Ok((schedule.range(..=(db.now_ms(), u64::MAX)).count().await?, schedule.count().await?))
}
