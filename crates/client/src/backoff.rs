//! The pause between attempts: none at first, then doubling, at random so that rivals drift apart.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// Waits as is due after `failures` failures in a row.
pub(crate) async fn pause(failures: u32, longest: Duration) {
    if let Some(doublings) = failures.checked_sub(2) {
        let ceiling = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(longest);
        tokio::time::sleep(ceiling.mul_f32(fastrand::f32())).await;
    }
}
