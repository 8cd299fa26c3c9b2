//! An *actor* is one source of load, with a model of what the server has promised it. Each plays on a
//! thread of its own, and takes one step at a time, with pauses.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tenon_client::{Client, ErrorKind, Options, Url};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// What takes this long is stuck, on any machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A broken promise is a panic. An error is a request that failed, which only a stop excuses.
///
/// A step may be dropped at any `await`, so it notes a change as in doubt before it asks for it.
pub trait Actor: Send + 'static {
    /// What it counts. Each must happen.
    const EVENTS: &[&str];

    /// Its connections to one run of the server.
    type Link;

    /// The mean time between its steps.
    fn pause(&self) -> Duration;

    /// Connects after a start, settles what was in doubt, and holds the server to all the rest.
    async fn verify(&mut self, stage: &Stage<'_>) -> Result<Self::Link>;

    async fn step(&mut self, link: &mut Self::Link, stage: &Stage<'_>, rng: &mut Rng)
    -> Result<()>;
}

/// An actor of any type, which plays until the server stops.
pub type Role = Box<dyn FnMut(&Stage) -> Result<()> + Send>;

pub struct Cast {
    pub roles: Vec<Role>,
    pub tally: Tally,
    pub rng: Rng,
}

impl Cast {
    pub fn new(seed: u64) -> Self {
        Self { roles: Vec::new(), tally: Tally::default(), rng: Rng::with_seed(seed) }
    }

    pub fn add<A: Actor>(&mut self, mut actor: A) {
        self.tally.expect(A::EVENTS.iter().copied());
        let mut rng = self.rng.fork();
        self.roles.push(Box::new(move |stage| {
            let mut is_over = stage.is_over.subscribe();
            block_on(async {
                tokio::select! {
                    outcome = act(&mut actor, stage, &mut rng) => outcome,
                    _ = is_over.wait_for(|it| *it) => Ok(()),
                }
            })
            .map_err(|error| error.context(std::any::type_name::<A>()))
        }));
    }
}

async fn act(actor: &mut impl Actor, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
    let mut link = timeout(PATIENCE, actor.verify(stage)).await??;
    stage.verified.fetch_add(1, SeqCst);
    loop {
        sleep(actor.pause().mul_f64(0.5 + rng.f64())).await;
        timeout(PATIENCE, actor.step(&mut link, stage, rng)).await??;
    }
}

/// One run of the server, as the actors see it.
pub struct Stage<'a> {
    pub admin: Url,
    tally: &'a Tally,
    verified: AtomicUsize,
    is_stopping: AtomicBool,
    is_over: watch::Sender<bool>,
}

impl<'a> Stage<'a> {
    pub fn new(admin: Url, tally: &'a Tally) -> Self {
        let (verified, is_stopping, is_over) = Default::default();
        Self { admin, tally, verified, is_stopping, is_over }
    }

    pub fn play(&self, role: &mut Role) {
        let Err(error) = role(self) else { return };
        let is_from_stop = error.downcast_ref().is_none_or(|error: &tenon_client::Error| {
            [ErrorKind::OutcomeUnknown, ErrorKind::Unavailable].contains(&error.kind())
        });
        assert!(is_from_stop && self.is_stopping.load(SeqCst), "{error:#}");
    }

    /// How many actors have found all that they were promised.
    pub fn verified(&self) -> usize {
        self.verified.load(SeqCst)
    }

    pub fn count(&self, event: &'static str) {
        self.tally.add(event, 1);
    }

    /// The actors go on while `stop` stops the server.
    pub fn end<T>(&self, stop: impl FnOnce() -> T) -> T {
        self.is_stopping.store(true, SeqCst);
        let outcome = stop();
        self.is_over.send_replace(true);
        outcome
    }
}

/// How often each kind of event has happened.
#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<&'static str, u64>>);

impl Tally {
    pub fn expect(&mut self, events: impl IntoIterator<Item = &'static str>) {
        self.0.get_mut().unwrap().extend(events.into_iter().map(|event| (event, 0)));
    }

    pub fn add(&self, event: &'static str, count: u64) {
        *self.0.lock().unwrap().get_mut(event).expect("each event is declared") += count;
    }

    pub fn missing(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let events = self.0.lock().unwrap();
        events.iter().try_for_each(|(event, count)| writeln!(out, "{count:>10}  {event}"))
    }
}

/// The clients' tasks end with `future`, so none can send a request to the next run of the server.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub async fn connect(url: &Url) -> tenon_client::Result<Client> {
    let options = Options { timeout: PATIENCE, connect_timeout: PATIENCE, ..Options::default() };
    Client::connect_with(url, options).await
}
