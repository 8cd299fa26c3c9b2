//! Puts a bounded queue before standard error, so that a log which nobody reads holds up no thread of
//! the server. What does not fit is dropped and counted.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};

const MOST_EVENTS: usize = 4096;

/// How long the log's reader may hold up the exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

static QUEUE: Mutex<Option<NonBlocking>> = Mutex::new(None);
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Where an event goes: into the queue while there is one, and else straight to standard error.
pub fn writer() -> Box<dyn Write> {
    match queue().clone() {
        Some(queue) => Box::new(queue),
        None => Box::new(io::stderr()),
    }
}

fn queue() -> MutexGuard<'static, Option<NonBlocking>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Events are queued while this lives. Dropping it writes those that are left.
pub struct LogQueue(Option<WorkerGuard>);

impl LogQueue {
    /// It starts a thread, which keeps whatever privileges this one has now.
    pub fn start() -> Self {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(MOST_EVENTS);
        let (writer, guard) = builder.lossy(true).thread_name("log").finish(Drain { reported: 0 });
        DROPPED.get_or_init(|| writer.error_counter());
        *queue() = Some(writer);
        Self(Some(guard))
    }
}

impl Drop for LogQueue {
    fn drop(&mut self) {
        *queue() = None;
        // If the queue stays full, the guard says so on standard output, which may be the same pipe.
        let (guard, (alive, ended)) = (self.0.take(), mpsc::channel::<()>());
        _ = thread::Builder::new().spawn(move || drop((guard, alive)));
        _ = ended.recv_timeout(FLUSH_TIME);
    }
}

/// Standard error, as the queue's thread writes to it.
struct Drain {
    reported: usize,
}

impl Write for Drain {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write(event)
    }

    /// It is called whenever the queue has been emptied, so there is room for one more event.
    fn flush(&mut self) -> io::Result<()> {
        let total = DROPPED.get().map_or(0, ErrorCounter::dropped_lines);
        let dropped = total - std::mem::replace(&mut self.reported, total);
        if dropped > 0 {
            tracing::error!(dropped, "events were dropped, since the log was not read in time");
        }
        Ok(())
    }
}
