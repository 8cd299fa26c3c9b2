//! A flag that is set once, for threads and futures to wait for.

use tokio::sync::watch;

/// Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Latch(watch::Sender<bool>);

impl Latch {
    pub fn set(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        _ = self.0.subscribe().wait_for(|is_set| *is_set).await;
    }

    /// Gives nothing if it is set before `work` is done.
    pub async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        super::executor::unless(self.wait(), work).await
    }
}
