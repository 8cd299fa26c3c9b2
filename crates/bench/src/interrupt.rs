//! Turns Ctrl-C into an error, so that a run cleans up as after any other failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use signal_hook::SigId;
use signal_hook::consts::{SIGINT, SIGTERM};

/// Notes SIGINT and SIGTERM while it lives. Once one is made, they no longer end the process.
#[derive(Debug, Default)]
pub struct Interrupt {
    raised: Arc<AtomicBool>,
    handlers: Vec<SigId>,
}

impl Interrupt {
    /// Starts to watch. The [`Default`] watches nothing.
    pub fn watch() -> Result<Self> {
        let mut interrupt = Self::default();
        for signal in [SIGINT, SIGTERM] {
            interrupt.handlers.push(signal_hook::flag::register(signal, interrupt.raised.clone())?);
        }
        Ok(interrupt)
    }

    /// Fails if a signal has come.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.raised.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
    }
}
