//! The time by which records expire.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::rack::Board;

/// A source of wall-clock time. If it steps back, the store's time stands still until it is past.
pub trait Clock: Debug + Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn now_ms(&self) -> u64;
}

/// The machine's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> u64 {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        since.as_secs() * 1000 + u64::from(since.subsec_millis())
    }
}

/// A clock that a test moves by hand.
#[derive(Debug, Default)]
pub struct ManualClock(AtomicU64);

impl ManualClock {
    /// Puts the clock at this many milliseconds since the Unix epoch.
    pub fn set_ms(&self, unix_ms: u64) {
        self.0.store(unix_ms, SeqCst);
    }

    /// Moves the clock forward.
    pub fn advance(&self, time: Duration) {
        self.0.fetch_add(time.as_millis() as u64, SeqCst);
    }
}

impl Clock for ManualClock {
    fn now_ms(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// A clock that never goes back, so that an expired record stays absent.
pub(crate) struct RisingClock {
    source: Arc<dyn Clock>,
    latest_ms: AtomicU64,
    board: Option<Arc<Board>>,
}

impl RisingClock {
    pub fn new(source: Arc<dyn Clock>, latest_ms: u64, board: Option<Arc<Board>>) -> Self {
        let clock = Self { source, latest_ms: AtomicU64::new(0), board };
        clock.raise_to(latest_ms);
        clock
    }

    /// Returns the time that it shows then.
    pub fn raise_to(&self, unix_ms: u64) -> u64 {
        // First, so that nobody here sees a record expire while a peer still finds it.
        self.board.iter().for_each(|board| board.post_time(unix_ms));
        self.latest_ms.fetch_max(unix_ms, SeqCst).max(unix_ms)
    }

    /// The latest time that it has shown.
    pub fn latest_ms(&self) -> u64 {
        self.latest_ms.load(SeqCst)
    }

    pub fn now_ms(&self) -> u64 {
        let (now_ms, latest_ms) = (self.source.now_ms(), self.latest_ms.load(SeqCst));
        if now_ms <= latest_ms { latest_ms } else { self.raise_to(now_ms) }
    }
}
