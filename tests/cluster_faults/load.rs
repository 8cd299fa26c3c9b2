//! Keeps each kind of step going on each tenant, and notes the errors that the application sees.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_client::{Error, ErrorKind};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::books::Books;
use crate::support::host::eventually;

/// It leaves the nodes most of the cores.
const PACE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
enum Step {
    Transfer,
    Audit,
    Increment,
    CountOnce,
    TouchBallast,
    LookForStale,
}

const STEPS: [Step; 8] = {
    use Step::*;
    [Transfer, Transfer, Transfer, Audit, Increment, CountOnce, TouchBallast, LookForStale]
};

pub struct Load {
    tenants: Vec<Arc<Books>>,
    /// Each with how many of its steps have succeeded.
    tasks: Vec<(JoinHandle<()>, Arc<AtomicUsize>)>,
    shared: Arc<Shared>,
    runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    errors: Mutex<Vec<String>>,
}

impl Load {
    /// Each tenant has a name and a URL, and may be spread.
    pub fn start(tenants: [(&'static str, String, bool); 2]) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let open = |(name, url, is_spread): (_, String, _)| {
            Arc::new(runtime.block_on(Books::open(name, &url, is_spread)).unwrap())
        };
        let (tenants, shared, mut tasks) =
            (Vec::from(tenants.map(open)), Arc::default(), Vec::new());
        for (books, step) in tenants.iter().flat_map(|books| STEPS.map(|step| (books, step))) {
            let done = Arc::<AtomicUsize>::default();
            tasks.push((
                runtime.spawn(repeat(step, books.clone(), Arc::clone(&shared), done.clone())),
                done,
            ));
        }
        Self { tenants, tasks, shared, runtime }
    }

    /// Waits until each task has begun a step from now on, and succeeded.
    #[track_caller]
    pub fn await_progress(&self) {
        let before: Vec<_> = self.tasks.iter().map(|(_, done)| done.load(SeqCst)).collect();
        eventually("every kind of request to succeed", || {
            assert!(self.tasks.iter().all(|(task, _)| !task.is_finished()), "a check has failed");
            let mut tasks = self.tasks.iter().zip(&before);
            tasks.all(|((_, done), before)| done.load(SeqCst) > before + 1).then_some(())
        });
    }

    /// Those since the last time.
    pub fn take_errors(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.errors.lock().unwrap())
    }

    /// Stops, and checks that nothing was lost or doubled.
    pub fn finish(&mut self) {
        self.shared.is_over.store(true, SeqCst);
        self.tasks.drain(..).for_each(|(task, _)| self.runtime.block_on(task).unwrap());
        self.tenants.iter().for_each(|books| self.runtime.block_on(books.close()).unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.take_errors().iter().rev().take(16).for_each(|error| eprintln!("seen: {error}"));
    }
}

async fn repeat(step: Step, books: Arc<Books>, shared: Arc<Shared>, done: Arc<AtomicUsize>) {
    while !shared.is_over.load(SeqCst) {
        let outcome: Result<(), Error> = match step {
            Step::Transfer => books.transfer().await,
            Step::Audit => books.audit().await,
            Step::Increment => books.increment().await,
            Step::CountOnce => books.count_once(done.load(SeqCst)).await,
            Step::TouchBallast => books.touch_ballast().await,
            Step::LookForStale => books.look_for_stale().await,
        };
        match outcome {
            Ok(()) => _ = done.fetch_add(1, SeqCst),
            Err(error) => {
                let seen = format!("{step:?} of {}: {:?}: {error}", books.name, error.kind());
                let may_pass =
                    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
                assert!(may_pass, "{seen}");
                shared.errors.lock().unwrap().push(seen);
            }
        }
        tokio::time::sleep(PACE).await;
    }
}
