//! An extension's log: the newest lines of its calls, in memory.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tenon_protocol::control::LogLine;

/// A longer line is cut.
const LINE_BYTES: usize = 1024;

/// How many lines a log keeps.
const KEPT_LINES: usize = 1000;

/// The lines of one attempt. They reach the log only if it is the call's last.
#[derive(Default)]
pub struct Lines(VecDeque<String>);

impl Lines {
    pub fn add(&mut self, text: &[u8]) {
        let line = String::from_utf8_lossy(&text[..text.len().min(LINE_BYTES)]);
        push_bounded(&mut self.0, line.into_owned());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Log(Mutex<VecDeque<LogLine>>);

impl Log {
    #[cold]
    pub fn append(&self, function: &str, at_ms: u64, lines: Lines) {
        let mut kept = self.0.lock();
        for text in lines.0 {
            push_bounded(&mut kept, LogLine { at_ms, function: function.to_owned(), text });
        }
    }

    pub fn lines(&self) -> Vec<LogLine> {
        self.0.lock().iter().cloned().collect()
    }
}

fn push_bounded<T>(lines: &mut VecDeque<T>, line: T) {
    if lines.len() == KEPT_LINES {
        lines.pop_front();
    }
    lines.push_back(line);
}
