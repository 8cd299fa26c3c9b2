//! Runs futures for blocking callers, on a runtime that is not theirs.

use std::io;
use std::sync::mpsc;

use tokio::runtime::{Builder, Runtime};

/// How many reads and writes of a folder may be under way at once.
const FILE_THREADS: usize = 16;

/// The runtime is `None` only while it is dropped.
pub struct Executor(Option<Runtime>);

impl Executor {
    pub fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(2).max_blocking_threads(FILE_THREADS).thread_name("object-store");
        builder.enable_all().build().map(|runtime| Self(Some(runtime)))
    }

    /// Waits on a channel, because `block_on` panics on a thread of another runtime.
    pub fn run<T: Send + 'static>(
        &self,
        future: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = mpsc::sync_channel(1);
        let runtime = self.0.as_ref().expect("the runtime lasts until the drop");
        runtime.spawn(async move { _ = sender.send(future.await) });
        outcome.recv().map_err(|_| io::Error::other("the object store's client panicked"))?
    }
}

impl Drop for Executor {
    /// A runtime's own drop waits for its threads, and so panics inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
