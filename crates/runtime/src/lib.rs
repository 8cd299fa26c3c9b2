//! Loads Tenon extensions and runs their functions as transactions, in the server or in any program
//! that embeds the store.
//!
//! ```no_run
//! use tenon_runtime::{Extensions, Runtime};
//! use tenon_store::{Options, Store};
//!
//! let store = Store::open(Options::default())?;
//! let extensions = Extensions::open(&Runtime::new()?, &store, &store)?;
//! extensions.push("bank", "bank.rs", &std::fs::read_to_string("extensions/bank.rs")?)?;
//! extensions.call::<()>("bank.open", ("alice", 100))?;
//! assert_eq!(extensions.call::<u64>("bank.balance", ("alice",))?, 100);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Extensions::call`] runs on the caller's thread until the call ends. A scheduler uses a
//! [`Runner`], which hands back a [`Call`] whenever its time slice is spent.
//!
//! The first call installs handlers for `SIGURG` and for the signals of faults. They pass on what
//! is not theirs to the handlers that were there before.

mod arena;
mod attempt;
mod call;
mod embedded;
mod error;
mod extensions;
mod frame;
mod function;
mod host;
mod joint;
mod kills;
mod library;
mod log;
mod meter;
mod once;
mod rate;
mod record;
mod running;
mod runtime;
#[doc(hidden)]
pub mod saved;
mod signals;
mod stack;
mod stats;
mod thread;
mod watchdog;

pub use call::{Call, Invocation, Progress, Runner};
pub use error::{check_name, quoted, store_error};
pub use extensions::Extensions;
pub use function::Function;
pub use joint::Joint;
pub use kills::Kills;
pub use once::REPLIES;
#[doc(hidden)]
pub use rate::Rate;
#[doc(hidden)]
pub use record::Reserved;
pub use runtime::{Limits, Runtime};
pub use saved::{SavedExtension, saved_extensions, sweep_extensions};
pub use tenon_protocol::control::{ExtensionInfo, FunctionInfo, LogLine, Pushed};
pub use tenon_protocol::{Error, ErrorKind, FromValue, IntoArgs, Typed, Value};
pub use watchdog::Pace;
