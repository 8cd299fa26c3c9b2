//! Threads for reads that block. They start with the first, and end with the pool.

use std::sync::OnceLock;
use std::thread;

use crossbeam_channel::Sender;

const THREADS: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

/// Its queue holds one job for each record that some transaction is waiting for.
#[derive(Debug)]
pub struct Pool {
    name: &'static str,
    jobs: OnceLock<Sender<Job>>,
}

impl Pool {
    pub fn new(name: &'static str) -> Self {
        Self { name, jobs: OnceLock::new() }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, queued) = crossbeam_channel::unbounded::<Job>();
            for _ in 0..THREADS {
                let (thread, queued) =
                    (thread::Builder::new().name(self.name.into()), queued.clone());
                _ = thread.spawn(move || queued.iter().for_each(|job| job()));
            }
            jobs
        });
        // With no thread at all, being slow is better than never answering.
        jobs.send(Box::new(job)).unwrap_or_else(|unsent| unsent.0());
    }
}
