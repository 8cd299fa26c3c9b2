//! Tests an extension against an embedded store, with a clock that the test moves.
//!
//! The file goes through the same gate and compiler as on a server, so what passes here can be pushed.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let lock = tenon_test::Extension::from_file("extensions/lock.rs");
//! assert_eq!(lock.call("acquire", ("door", 1000, 0)), Ok(Some(1)));
//! lock.advance(Duration::from_secs(1));
//! assert_eq!(lock.call("acquire", ("door", 1000, 0)), Ok(Some(2)));
//! ```

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use tenon_runtime::{Error, ErrorKind, FromValue, IntoArgs, Limits, Typed, Value};
use tenon_runtime::{Extensions, Runtime};
use tenon_store::{ManualClock, Options};
pub use tenon_store::{Store, Table};

/// Where the clock starts: the beginning of 2030, in milliseconds since the Unix epoch.
pub const START_MS: u64 = 1_893_456_000_000;

const NAME: &str = "extension";

/// One extension over a store of its own. Any thread may call it.
pub struct Extension {
    extensions: Extensions,
    store: Store,
    clock: Arc<ManualClock>,
}

impl Extension {
    /// Builds a file, which in a test is found from the package's folder.
    ///
    /// # Panics
    /// If it cannot be read or is refused, with the compiler's diagnostics.
    #[track_caller]
    pub fn from_file(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        match std::fs::read_to_string(path) {
            Ok(source) => Self::new(&path.to_string_lossy(), &source),
            Err(cause) => panic!("cannot read {}: {cause}", path.display()),
        }
    }

    /// The same for source that is at hand. Diagnostics cite `file_name`.
    #[track_caller]
    pub fn new(file_name: &str, source: &str) -> Self {
        match Self::try_new(file_name, source) {
            Ok(extension) => extension,
            Err(error) => panic!("{file_name} was not built\n{error}"),
        }
    }

    fn try_new(file_name: &str, source: &str) -> Result<Self, Box<dyn std::error::Error>> {
        static RUNTIME: LazyLock<Result<Runtime, Error>> =
            LazyLock::new(|| Ok(Runtime::new()?.remembering_builds()));
        let clock = Arc::<ManualClock>::default();
        clock.set_ms(START_MS);
        let store = Store::open(Options::default().clock(clock.clone()))?;
        let extensions = Extensions::open(&RUNTIME.clone()?, &store, &store)?;
        extensions.push(NAME, file_name, source)?;
        Ok(Self { extensions, store, clock })
    }

    /// Runs a function as one transaction. If the function waits, so does this.
    pub fn call<T: FromValue>(&self, function: &str, args: impl IntoArgs) -> Result<T, Error> {
        self.extensions.call(&format!("{NAME}.{function}"), args)
    }

    /// The same under an idempotency key.
    pub fn call_once<T: FromValue>(
        &self,
        key: impl AsRef<[u8]>,
        function: &str,
        args: impl IntoArgs,
    ) -> Result<T, Error> {
        self.extensions.call_once(key, &format!("{NAME}.{function}"), args)
    }

    /// Moves the clock on. Nothing else does.
    pub fn advance(&self, time: Duration) {
        self.clock.advance(time);
    }

    /// What `db.now_ms()` gives now.
    pub fn now_ms(&self) -> u64 {
        self.store.now_ms()
    }

    /// The records that the functions see.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What the functions have logged, oldest first.
    pub fn logs(&self) -> Vec<String> {
        self.extensions.logs(NAME, 0).into_iter().flatten().map(|line| line.text).collect()
    }

    /// Changes what a call may use. The defaults are a server's.
    pub fn set_limits(&self, limits: Limits) {
        self.extensions.set_limits(limits);
    }
}
